#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "support/error.h"

namespace kiln::runtime {

SharedLibrary::SharedLibrary(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw UserError(dlerror());
}

void* SharedLibrary::address(const char* name) const {
  void* const found = dlsym(handle_, name);
  if (found == nullptr) refuse("{} is too old: it has no {}", file_name(), name);
  return found;
}

std::string SharedLibrary::file_name() const {
  const link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  std::error_code ignored;
  return std::filesystem::canonical(map->l_name, ignored).filename();
}

}  // namespace kiln::runtime
