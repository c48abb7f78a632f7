#pragma once

#include <string>

#include "kiln/tune.hpp"

/// The tuner and a worker take turns to send one line of text over a socket: a `Request`, and then a `Trial` with what
/// was found.
namespace kiln::tuner {

/// The worker's end of the socket.
inline constexpr int kWorkerSocket = 3;

struct Request {
  enum class Action : std::uint8_t {
    identify,  ///< Gives the kernel's `fingerprint`, as the message.
    compile,   ///< Puts the kernel in the cache on disk, which the workers share.
    prepare,   ///< Makes scratch tensors, checks this kernel against the interpreter, and keeps its result.
    check,     ///< Compares the kernel's result with the one kept.
    time,      ///< Times it.
    floor,     ///< Gives the floor, as the one sample.
  };

  Action action = Action::compile;
  std::string device;
  Spec spec;
  int samples = 0;
  double cutoff_microseconds = 0;  ///< A kernel that is slower is timed only once.
};

std::string encode(const Request& request);
Request decode_request(std::string_view line);
std::string encode(const Trial& trial);
Trial decode_trial(std::string_view line);

/// False if the other end is gone.
bool send_line(int socket, std::string line);
/// Waits for the line. None if the other end is gone.
std::optional<std::string> receive_line(int socket);

}  // namespace kiln::tuner
