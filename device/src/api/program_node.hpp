#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "poplar/Program.hpp"

namespace poplar::detail {

/// What a `Program` is. A null node does nothing, and no sequence holds another.
struct ProgramNode {
  enum class Kind : std::uint8_t { Sequence, Repeat, If, Execute, Copy, FromHost, ToHost, Print };

  Kind kind = Kind::Sequence;
  std::string name{};
  /// What is copied, printed or tested.
  Tensor source{};
  Tensor destination{};
  /// The compute set or stream.
  Handle handle{};
  /// A sequence's programs, a loop's body, or the two branches.
  std::vector<std::shared_ptr<const ProgramNode>> children{};
  unsigned count = 0;

  /// Of the tree, where a shared node counts each time.
  std::size_t size = 1;
  unsigned depth = 1;
};

}  // namespace poplar::detail
