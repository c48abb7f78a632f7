#include "compiler/tune/protocol.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace kiln::tuner {

bool send_line(int socket, std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) rest.remove_prefix(sent);
  }
  return true;
}

std::optional<std::string> receive_line(int socket) {
  std::string line;
  std::array<char, 4096> block;
  while (!line.ends_with('\n')) {
    const ssize_t received = recv(socket, block.data(), block.size(), 0);
    if (received == 0 || (received < 0 && errno != EINTR)) return std::nullopt;
    if (received > 0) line.append(block.data(), received);
  }
  return line;
}

}  // namespace kiln::tuner
