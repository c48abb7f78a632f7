#pragma once

#include <stdexcept>

/// Marks what the shared library exports.
#define KILN_API __attribute__((visibility("default")))

namespace kiln {

/// Everything that kiln throws. Thrown as such, it reports a failure of a driver, of the system or of kiln itself.
class KILN_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller's input is at fault: a program, a spec, a file, an argument. The message names the cause.
class KILN_API UserError : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln
