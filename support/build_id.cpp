#include "support/build_id.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln {
namespace {

/// Called for each loaded object. Stops at the one that holds this very function, and gives its identifier.
int read_build_id(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const std::uintptr_t here = reinterpret_cast<std::uintptr_t>(&read_build_id) - object->dlpi_addr;
  if (std::ranges::none_of(segments, [&](const auto& segment) { return here - segment.p_vaddr < segment.p_memsz; }))
    return 0;
  for (const auto& segment : segments) {
    const auto* const notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    for (std::size_t place = 0; segment.p_type == PT_NOTE && place < segment.p_memsz;) {
      const auto* const note = reinterpret_cast<const ElfW(Nhdr)*>(notes + place);
      const std::size_t contents = round_up(place + sizeof *note + note->n_namesz, segment.p_align);
      if (note->n_type == NT_GNU_BUILD_ID) static_cast<std::string*>(result)->assign(notes + contents, note->n_descsz);
      place = round_up(contents + note->n_descsz, segment.p_align);
    }
  }
  return 1;
}

}  // namespace

const std::string& build_id() {
  static const std::string id = [] {
    std::string found;
    dl_iterate_phdr(read_build_id, &found);
    ensure(!found.empty(), "kiln was linked without --build-id");
    return found;
  }();
  return id;
}

}  // namespace kiln
