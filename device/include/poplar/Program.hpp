#pragma once

#include <initializer_list>
#include <memory>
#include <string>

#include "poplar/DebugContext.hpp"
#include "poplar/GraphElements.hpp"
#include "poplar/Tensor.hpp"

namespace poplar {
namespace detail {
struct ProgramNode;
}  // namespace detail

namespace program {

/// A value: a copy never sees later changes, and a copy as the base class loses nothing.
class Program {
 public:
  /// Does nothing.
  Program() = default;

  bool isEmpty() const { return node_ == nullptr; }
  std::shared_ptr<const detail::ProgramNode> node() const { return node_; }

 protected:
  explicit Program(detail::ProgramNode contents);

  std::shared_ptr<detail::ProgramNode> node_;
};

class Sequence : public Program {
 public:
  Sequence() = default;
  explicit Sequence(const DebugContext& /*debugContext*/) {}
  Sequence(std::initializer_list<Program> programs, const DebugContext& debugContext = {});

  void add(const Program& program);
};

/// Both sides have the same type and number of elements, in any shapes. If they overlap, all of the
/// source is read before anything is written. The flags are hints that have no effect here.
class Copy : public Program {
 public:
  Copy(const Tensor& src, const Tensor& dst, bool dontOutline = false,
       const DebugContext& debugContext = {});
  Copy(const DataStream& stream, const Tensor& dst, bool optimiseMemory = false,
       const DebugContext& debugContext = {});
  Copy(const Tensor& src, const DataStream& stream, bool optimiseMemory = false,
       const DebugContext& debugContext = {});
};

class Execute : public Program {
 public:
  explicit Execute(ComputeSet computeSet, const DebugContext& debugContext = {});
};

class Repeat : public Program {
 public:
  Repeat(unsigned count, const Program& body, const DebugContext& debugContext = {});
};

/// The predicate is one element of type `BOOL` or an integer type, and true unless it is 0.
class If : public Program {
 public:
  If(const Tensor& predicate, const Program& trueBody, const Program& falseBody,
     const DebugContext& debugContext = {});
};

/// Prints to `std::cout`, unless the engine is given another stream.
class PrintTensor : public Program {
 public:
  explicit PrintTensor(const Tensor& tensor);
  PrintTensor(const std::string& title, const Tensor& tensor,
              const DebugContext& debugContext = {});
};

}  // namespace program
}  // namespace poplar
