#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/accesses.h"
#include "codegen/bindings.h"
#include "codegen/prelude.h"

namespace kiln::codegen {

/// Prints the instructions of one kernel. There is one `print` for each kind of instruction, and what differs between
/// the back ends is in the tables of helpers.h.
class BodyPrinter {
 public:
  BodyPrinter(const kir::Kernel& kernel, Prelude& prelude, Writer& out);

  void print();
  void print_await_earlier();

  const Usage& usage() const { return usage_; }
  std::string fresh_name(std::string_view hint) { return names_.fresh(hint); }
  const std::string& buffer_name(kir::BufferId id) const { return buffer_names_[id]; }
  const std::vector<std::string>& size_names() const { return size_names_; }
  /// On the host a work-group is one thread, whose own memory serves as local memory.
  kir::Space space(kir::BufferId id) const;
  /// The variable that counts work-groups on the host.
  const std::string& host_group() const { return host_group_; }

 private:
  void print(const kir::Block& block);
  void print(const kir::Constant& constant, kir::Value result);
  void print(const kir::Apply& apply, kir::Value result);
  void print(const kir::Pick& pick, kir::Value result);
  void print(const kir::Load& load, kir::Value result);
  void print(const kir::Store& store, kir::Value result);
  void print(const kir::Call& call, kir::Value result);
  void print(const kir::Hardware& hardware, kir::Value result);
  void print(const kir::Comment& comment, kir::Value result);
  void print(const kir::Loop& loop, kir::Value result);
  void print(const kir::Branch& branch, kir::Value result);

  void print_id(kir::Builtin builtin, kir::Value result);
  void print_map(int64_t number, kir::Value result);
  void print_shuffle(const kir::Call& call, kir::Value result);
  void print_next_trip(const std::vector<kir::Carried>& carried);
  void assign(kir::Value variable, const Expression& value);
  Pointer pointer(const kir::Address& address, bool is_repeated = false);
  Access access(const kir::Address& address, int lanes, kir::Value mask);

  const kir::Kernel& kernel_;
  Prelude& prelude_;
  Writer& out_;
  bool is_host_;
  Usage usage_;
  Names names_;
  Bindings values_;
  std::vector<std::optional<ir::Scalar>> constants_;  ///< By value.
  std::vector<std::string> buffer_names_;
  std::vector<std::string> size_names_;
  std::string host_group_;
  std::string exchange_;  ///< The local memory through which shuffles are emulated.
};

}  // namespace kiln::codegen
