#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "compiler/disk_cache.h"
#include "support/digest.h"
#include "support/shared_cache.h"
#include "tests/devices.h"
#include "tests/scratch_directory.h"

namespace kiln::testing {
namespace {

namespace fs = std::filesystem;
using compiler::DiskCache;

constexpr std::int64_t kLimit = 1 << 20;
const std::string kKey = digest("a key");
const Plan kPlan{.source = std::string(4000, 'x')};

/// Runs `work` in several processes at once, and says whether it held in all.
template <class Work>
bool holds_in_processes(int count, const Work& work) {
  std::vector<pid_t> children(count);
  for (pid_t& child : children) {
    child = fork();
    if (child == 0) _exit(work() ? 0 : 1);
  }
  bool held = true;
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    held = held && status == 0;
  }
  return held;
}

TEST_CASE("another device, driver or build of kiln has another key") {
  const Spec spec{.op = "mvn"};
  const DeviceInfo device{.name = "a GPU", .driver = "1.0"};
  const std::set keys = {compiler::cache_key(spec, {}, device, "build"),
                         compiler::cache_key(spec, {}, device, "rebuild"),
                         compiler::cache_key(spec, {}, {.name = "a GPU", .driver = "1.1"}, "build"),
                         compiler::cache_key(spec, {}, {.name = "another", .driver = "1.0"}, "build"),
                         compiler::cache_key(spec, {.architecture = "x86-64"}, device, "build")};
  CHECK(keys.size() == 5);
  CHECK(keys.contains(compiler::cache_key({.op = "mvn", .tune = {.budget_seconds = 1}}, {}, device, "build")));
}

TEST_CASE("an entry that is damaged, misplaced or open to others is a miss") {
  const ScratchDirectory folder;
  const DiskCache cache(folder.path() / "new" / "cache", kLimit);
  CHECK_FALSE(cache.find(kKey));
  cache.store(kKey, kPlan);
  CHECK(cache.find(kKey).value().source == kPlan.source);

  const fs::path entry = fs::directory_iterator(cache.info().directory)->path();
  fs::copy_file(entry, entry.parent_path() / (digest("another") + ".plan"));
  CHECK_FALSE(cache.find(digest("another")));
  SUBCASE("cut short") { fs::resize_file(entry, 2000); }
  SUBCASE("emptied") { fs::resize_file(entry, 0); }
  SUBCASE("writable") { fs::permissions(entry, fs::perms::others_write, fs::perm_options::add); }
  CHECK_FALSE(cache.find(kKey));
  cache.store(kKey, kPlan);
  CHECK(cache.find(kKey));
}

TEST_CASE("a directory that others can write to, or that cannot be made, is not used") {
  const ScratchDirectory folder;
  DiskCache(folder.path(), kLimit).store(kKey, kPlan);
  fs::permissions(folder.path(), fs::perms::group_write, fs::perm_options::add);
  const DiskCache open(folder.path(), kLimit);
  CHECK(open.info().problem.starts_with("other users can write"));
  CHECK_FALSE(open.find(kKey));

  const DiskCache impossible(fs::path(folder.write("file", "")) / "cache", kLimit);
  impossible.store(kKey, kPlan);
  CHECK_FALSE(impossible.find(kKey));
  CHECK(impossible.info().problem.starts_with("it cannot be made"));
}

TEST_CASE("a full disk leaves no entry and no error") {
  const ScratchDirectory folder;
  const DiskCache cache(folder.path(), kLimit);
  CHECK(holds_in_processes(1, [&] {
    const rlimit limit{100, 100};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    cache.store(kKey, kPlan);
    return true;
  }));
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE("a writer that is killed halfway leaves a miss") {
  const ScratchDirectory folder;
  const DiskCache cache(folder.path(), kLimit);
  CHECK_FALSE(holds_in_processes(1, [&] {
    const rlimit limit{2000, 2000};
    std::signal(SIGXFSZ, [](int /*number*/) { std::raise(SIGKILL); });
    setrlimit(RLIMIT_FSIZE, &limit);
    cache.store(kKey, kPlan);
    return true;
  }));
  CHECK(cache.info().bytes == 2000);
  CHECK_FALSE(cache.find(kKey));
  cache.store(kKey, kPlan);
  CHECK(cache.find(kKey));
}

TEST_CASE("processes that write one entry at once never see half of it") {
  const ScratchDirectory folder;
  CHECK(holds_in_processes(4, [&] {
    const DiskCache cache(folder.path() / "cache", kLimit);
    bool whole = true;
    for (int round = 0; round < 50; ++round) {
      cache.store(kKey, kPlan);
      whole = whole && cache.find(kKey);
    }
    return whole;
  }));
}

TEST_CASE("the cache stays within its limit, keeps what is in use, and removes only its own files") {
  const ScratchDirectory folder;
  const DiskCache cache(folder.path(), kLimit / 2);
  const std::string notes = folder.write("notes.plan", "mine");
  const std::string remains = folder.write(kKey + ".plan.123-abc", "of a killed writer");
  cache.store(kKey, kPlan);
  for (int entry = 0; entry < 400; ++entry) {
    cache.store(digest(std::to_string(entry)), kPlan);
    REQUIRE(cache.find(kKey));
  }
  CHECK(cache.info().bytes <= kLimit / 2);
  CHECK_FALSE(fs::exists(remains));
  cache.clear();
  CHECK(cache.info().entries == 0);
  CHECK(fs::exists(notes));
}

TEST_CASE("the memory cache drops what was used least recently, and forgets failures") {
  SharedCache<int> cache(2);
  int made = 0;
  const auto get = [&](const char* key) { return *cache.get(key, [&] { return std::make_shared<int>(++made); }); };
  CHECK(std::vector{get("a"), get("b"), get("a"), get("c"), get("a"), get("b")} == std::vector{1, 2, 1, 3, 1, 4});
  CHECK_REFUSED(cache.get("d", []() -> std::shared_ptr<int> { throw UserError("no"); }), "no");
  CHECK(get("d") == 5);
}

}  // namespace
}  // namespace kiln::testing
