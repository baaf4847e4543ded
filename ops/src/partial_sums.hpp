#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/linear_kernels.hpp"
#include "operands.hpp"
#include "tasks.hpp"

namespace isobatch::ops {

/// A sum over all rows, such as a parameter's gradient. Each task has its own part, and the parts
/// are added in order, so that the threads do not show.
template <typename T>
class PartialSums {
 public:
  PartialSums(std::int64_t tasks, Shape shape)
      : shape_(std::move(shape)),
        tasks_(tasks),
        size_(volume(shape_)),
        step_(divide_up(size_, kLine) * kLine),
        parts_(tasks * step_) {}

  /// It holds nothing yet.
  [[nodiscard]] T* part(std::int64_t task) const { return &parts_[task * step_]; }

  /// Clears a task's part, and returns it.
  [[nodiscard]] T* start(std::int64_t task) const {
    std::fill_n(part(task), size_, 0);
    return part(task);
  }

  [[nodiscard]] Array total(DType dtype) const {
    const auto add_up = kernels<LinearKernels<T>>().add_up;
    Output<T> out(shape_);
    for_each_range(size_, tasks_, [&](std::int64_t begin, std::int64_t end) {
      add_up(parts_.data() + begin, tasks_, step_, end - begin, out.data() + begin);
    });
    return out.finish(dtype);
  }

 private:
  // Tasks share no cache line.
  static constexpr std::int64_t kLine = kBufferAlignment / sizeof(T);

  Shape shape_;
  std::int64_t tasks_;
  std::int64_t size_;
  std::int64_t step_;
  Scratch<T> parts_;
};

}  // namespace isobatch::ops
