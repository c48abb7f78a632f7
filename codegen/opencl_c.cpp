#include "codegen/opencl_c.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/body.h"
#include "codegen/sinking.h"
#include "support/arithmetic.h"

namespace kiln::codegen {
namespace {

/// The most local memory that a PTX kernel can declare.
constexpr int64_t kStaticLocalBytes = int64_t{48} * 1024;

int buffer_alignment(const Target& target) { return std::max(kAlignment, target.vector_bytes); }

int64_t padded_bytes(const kir::Buffer& buffer, const Target& target) {
  return round_up(buffer.elements * size_of(buffer.element), buffer_alignment(target));
}

bool awaits_earlier(const kir::Instruction& instruction) {
  const auto* call = std::get_if<kir::Call>(&instruction.operation);
  return call != nullptr && call->builtin == kir::Builtin::await_earlier;
}

/// Prints what surrounds a kernel's body, which is where the back ends' conventions differ.
class KernelPrinter {
 public:
  KernelPrinter(const kir::Kernel& kernel, Prelude& prelude, Writer& out)
      : kernel_(kernel), target_(prelude.target()), out_(out), body_(kernel, prelude, out) {}

  void print() {
    out_.comment(kernel_.comment);
    if (target_.backend == Backend::host) return print_host_function();
    out_.line(fmt::format("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))", kernel_.grid.threads));
    if (target_.backend == Backend::opencl) {
      open_with_offsets();
    } else {
      std::vector<std::string> texts = with_sizes(pointer_parameters());
      while (texts.size() < parameters().size() + kernel_.sizes.size() + kernel_.maps.size())
        texts.push_back("const __kiln_box_map " + body_.fresh_name("box_map"));
      out_.open(fmt::format("void {}({})", kernel_.name, join(texts)));
      if (kernel_.resident_groups > 0)
        out_.line(fmt::format(R"(__kiln_annotate("minctasm", {});)", kernel_.resident_groups));
      if (std::ranges::none_of(kernel_.body, awaits_earlier)) body_.print_await_earlier();
    }
    declare_buffers();
    body_.print();
    out_.close();
  }

 private:
  std::vector<kir::BufferId> parameters() const {
    std::vector<kir::BufferId> ids;
    for (kir::BufferId id = 0; id < std::ssize(kernel_.buffers); ++id)
      if (kernel_.buffers[id].space == kir::Space::global) ids.push_back(id);
    return ids;
  }

  std::string pointer_type(kir::BufferId id) const {
    const kir::Buffer& buffer = kernel_.buffers[id];
    return fmt::format("__global {}{}*", buffer.written ? "" : "const ", type_name({storage_type(buffer.element)}));
  }

  /// `restrict` would let a compiler move accesses across a barrier, so memory that threads share goes without it.
  std::string parameter(kir::BufferId id, const std::string& name) const {
    const kir::Buffer& buffer = kernel_.buffers[id];
    const bool is_shared =
        buffer.coherent || (buffer.written && body_.usage().is_read[id] && body_.usage().has_barrier);
    return fmt::format("{} {}{}", pointer_type(id), buffer.aliased || is_shared ? "" : "restrict ", name);
  }

  std::vector<std::string> with_sizes(std::vector<std::string> texts) const {
    for (const std::string& size : body_.size_names()) texts.push_back("uint " + size);
    return texts;
  }

  std::vector<std::string> pointer_parameters() const {
    std::vector<std::string> texts;
    for (const kir::BufferId id : parameters()) texts.push_back(parameter(id, body_.buffer_name(id)));
    return texts;
  }

  /// A `cl_mem` is no pointer, so each comes with an offset in bytes.
  void open_with_offsets() {
    std::vector<std::string> texts;
    std::vector<std::string> moves;
    for (const kir::BufferId id : parameters()) {
      const std::string& name = body_.buffer_name(id);
      const std::string offset = body_.fresh_name(name + "_offset");
      texts.push_back(parameter(id, name));
      texts.push_back("long " + offset);
      const int size = size_of(kernel_.buffers[id].element);
      moves.push_back(fmt::format("{} += {}{};", name, offset, size > 1 ? fmt::format(" / {}", size) : ""));
    }
    out_.open(fmt::format("void {}({})", kernel_.name, join(with_sizes(texts))));
    for (const std::string& move : moves) out_.line(move);
  }

  /// The pointers pass through a second function, since only parameters can be `restrict`.
  void print_host_function() {
    const std::string inner = body_.fresh_name(kernel_.name + "_groups");
    const std::string first = body_.fresh_name("first_group");
    const std::string end = body_.fresh_name("end_group");
    std::vector<std::string> texts = with_sizes(pointer_parameters());
    std::vector<std::string> arguments;
    arguments.reserve(texts.size() + 1);
    for (std::size_t place = 0; place < texts.size(); ++place)
      arguments.push_back(fmt::format("{}arguments[{}]", place < parameters().size() ? "" : "(ulong)", place));
    arguments.emplace_back("first_group, end_group");
    texts.push_back(fmt::format("uint {}, uint {}", first, end));

    out_.line("static __attribute__((noinline))");
    out_.open(fmt::format("void {}({})", inner, join(texts)));
    declare_buffers();
    out_.open(fmt::format("for (uint {0} = {1}; {0} < {2}; ++{0})", body_.host_group(), first, end));
    body_.print();
    out_.close();
    if (std::ranges::any_of(kernel_.buffers, &kir::Buffer::streamed)) out_.line("finish_streaming();");
    out_.close();
    out_.blank_line();
    out_.open(fmt::format("void {}(__global void* const* arguments, long first_group, long end_group)", kernel_.name));
    out_.line(fmt::format("{}({});", inner, join(arguments)));
    out_.close();
  }

  void declare_buffers() {
    const bool is_dynamic = launch_grid(kernel_, target_).dynamic_local_bytes > 0;
    int64_t offset = 0;
    for (kir::BufferId id = 0; id < std::ssize(kernel_.buffers); ++id) {
      const kir::Buffer& buffer = kernel_.buffers[id];
      if (buffer.space == kir::Space::global) continue;
      const std::string element = type_name({storage_type(buffer.element)});
      const bool is_local = body_.space(id) == kir::Space::local;
      if (is_local && is_dynamic) {
        const Pointer start{.buffer = "__kiln_dynamic_local()", .displacement = offset};
        out_.line(fmt::format("__local {0}* const {1} = (__local {0}*){2};", element, body_.buffer_name(id),
                              start.at().at(Precedence::unary)));
        offset += padded_bytes(buffer, target_);
      } else {
        out_.line(fmt::format("{}{} {}[{}] __attribute__((aligned({})));", is_local ? "__local " : "", element,
                              body_.buffer_name(id), std::max<int64_t>(buffer.elements, 1), buffer_alignment(target_)));
      }
    }
  }

  const kir::Kernel& kernel_;
  const Target& target_;
  Writer& out_;
  BodyPrinter body_;
};

}  // namespace

std::string print_opencl_c(std::span<const kir::Kernel> kernels, const Target& target, std::string_view heading) {
  Prelude prelude(target);
  std::vector<std::string> functions;
  for (kir::Kernel kernel : kernels) {
    if (!target.is_simt()) sink_loads(kernel);
    Writer out;
    KernelPrinter(kernel, prelude, out).print();
    functions.push_back(out.text());
  }
  Writer top;
  top.comment(heading);
  if (!heading.empty()) top.blank_line();
  return top.text() + prelude.text() + join(functions, "\n");
}

Grid launch_grid(const kir::Kernel& kernel, const Target& target) {
  int64_t bytes = 0;
  for (const kir::Buffer& buffer : kernel.buffers)
    if (buffer.space == kir::Space::local) bytes += padded_bytes(buffer, target);
  Grid grid = kernel.grid;
  // Only dynamic local memory starts where boxes may arrive.
  const bool is_dynamic = bytes > kStaticLocalBytes || !kernel.maps.empty();
  grid.dynamic_local_bytes = target.backend == Backend::ptx && is_dynamic ? bytes : 0;
  return grid;
}

}  // namespace kiln::codegen
