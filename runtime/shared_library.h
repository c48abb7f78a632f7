#pragma once

#include <dlfcn.h>

#include <string>

namespace kiln::runtime {

/// A driver, opened at run time so that kiln starts without it. It stays loaded, since its threads outlive any caller.
/// Throws if the library or a function is missing.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }
  /// Null if the library lacks it.
  template <class Function>
  Function* find_if_present(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }
  /// The name of its file after following links, which often holds its exact version.
  std::string file_name() const;

 private:
  void* address(const char* name) const;

  void* handle_;
};

}  // namespace kiln::runtime
