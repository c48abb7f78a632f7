#include "compiler/tune/process.h"

#include <dlfcn.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/files.h"

namespace kiln::tuner {
namespace {

constexpr int kMostCompilers = 16;
constexpr int kMostStarting = 3;

/// The program that KILN_WORKER names, or else the one beside this library.
std::string worker_program() {
  if (std::string named = environment("KILN_WORKER"); !named.empty()) return named;
  Dl_info library;
  ensure(dladdr(reinterpret_cast<void*>(&worker_program), &library) != 0, "kiln's library cannot find its own file");
  return std::filesystem::path(library.dli_fname).replace_filename("kiln-worker");
}

std::string cause_of_death(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("exit status {}", WEXITSTATUS(status));
}

}  // namespace

void Process::start() {
  std::string program = worker_program();
  std::string cache = cache_;
  char* const arguments[] = {program.data(), cache.data(), nullptr};
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    throw Error(fmt::format("cannot make a socket for {}: {}", program, std::strerror(errno)));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], kWorkerSocket);
  // In a process group of its own, it does not get the terminal's Ctrl-C.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t id = 0;
  const int error = posix_spawn(&id, program.c_str(), &actions, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    throw Error(fmt::format("cannot start {}: {}", program, std::strerror(error)));
  }
  id_ = id;
  has_answered_ = false;
  socket_ = ends[0];
}

int Process::stop() {
  if (!running()) return 0;
  killpg(id_, SIGKILL);
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  close(socket_);
  id_ = 0;
  busy_ = false;
  paused_.reset();
  return status;
}

void Process::pause() {
  if (!busy_) return;
  killpg(id_, SIGSTOP);
  paused_ = Clock::now();
}

void Process::resume() {
  if (!paused_) return;
  killpg(id_, SIGCONT);
  asked_ += Clock::now() - *std::exchange(paused_, std::nullopt);
}

void Process::ask(const Request& request, double timeout_seconds) {
  if (!running()) start();
  send_line(socket_, encode(request));  // If the worker is gone, `answer` finds that out.
  busy_ = true;
  asked_ = Clock::now();
  timeout_seconds_ = timeout_seconds;
}

std::optional<Trial> Process::answer() {
  if (!busy_ || paused_) return std::nullopt;
  if (pollfd watched{.fd = socket_, .events = POLLIN}; poll(&watched, 1, 0) <= 0) {
    if (seconds_since(asked_) < timeout_seconds_) return std::nullopt;
    stop();
    return Trial{.outcome = Trial::Outcome::timed_out,
                 .message = fmt::format("no answer in {:.3g} s", timeout_seconds_)};
  }
  const std::optional<std::string> line = receive_line(socket_);
  if (!line) return Trial{.outcome = Trial::Outcome::crashed, .message = cause_of_death(stop())};
  busy_ = false;
  has_answered_ = true;
  Trial trial = decode_trial(*line);
  // A kernel that faults spoils its context, and one that is wrong may have written anywhere.
  if (trial.outcome == Trial::Outcome::crashed || trial.outcome == Trial::Outcome::wrong) stop();
  return trial;
}

void Process::wait(const std::deque<Process>& processes) {
  std::vector<pollfd> watched;
  for (const Process& process : processes) {
    if (process.busy_ && !process.paused_) watched.push_back({.fd = process.socket_, .events = POLLIN});
  }
  if (!watched.empty()) poll(watched.data(), watched.size(), 100);
}

Crew::Crew() {
  std::string folder = std::filesystem::temp_directory_path() / "kiln-tune-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw Error(fmt::format("cannot make {}: {}", folder, std::strerror(errno)));
  cache_ = folder;
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  for (int i = 0; i <= std::min(CPU_COUNT(&cores), kMostCompilers); ++i) processes_.emplace_back(cache_);
}

Crew::~Crew() {
  processes_.clear();
  std::error_code ignored;
  std::filesystem::remove_all(cache_, ignored);
}

bool Crew::available(std::size_t index) const {
  const Process& process = processes_[index + 1];
  return process.running() ? !process.busy() : std::ranges::count_if(processes_, &Process::starting) < kMostStarting;
}

void Crew::pause_compilers() { std::for_each(processes_.begin() + 1, processes_.end(), std::mem_fn(&Process::pause)); }

void Crew::resume_compilers() { std::ranges::for_each(processes_, &Process::resume); }

void Crew::wait() const { Process::wait(processes_); }

}  // namespace kiln::tuner
