#include "isobatch/ops/linear.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "check.hpp"
#include "partial_sums.hpp"

namespace isobatch::ops {
namespace {

// These rows stay in the cache while they go through every product of a layer.
constexpr std::int64_t kBlockRows = 96;
// The multiply-adds that a task should have at least.
constexpr std::int64_t kLeastWork = 4 * kTaskCost;

Shape checked_shape(const Check& check, const Linear& layer) {
  if (layer.terms.empty()) check.fail("the layer has no term");
  Shape shape{kAny, kAny};
  for (const LinearTerm& term : layer.terms) {
    check.values("x", term.x, {shape[0], kAny});
    check.values("weight", term.weight, {shape[1], term.x.shape[1]});
    shape = {term.x.shape[0], term.weight.shape[0]};
  }
  if (layer.bias) check.values("bias", *layer.bias, {shape[1]});
  check.fits(shape, layer.terms.front().x.dtype);
  return shape;
}

/// Equal ranges of rows. Their number is a power of two, as that of threads tends to be.
class RowTasks {
 public:
  RowTasks(const Linear& layer, std::int64_t least_rows, std::int64_t most_tasks)
      : rows_(layer.terms.front().x.shape[0]) {
    std::int64_t work = 1;
    for (const LinearTerm& term : layer.terms) work += volume(term.weight.shape);
    const std::int64_t tasks = rows_ / std::max(least_rows, kLeastWork / work);
    count_ = static_cast<std::int64_t>(
        std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(tasks, 1, most_tasks)));
  }

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Calls `body(first row, rows)` on a task's blocks.
  template <typename Body>
  void for_each_block(std::int64_t task, const Body& body) const {
    const std::int64_t end = bound(task + 1);
    for (std::int64_t first = bound(task), rows = 0; first < end; first += rows) {
      const std::int64_t blocks = divide_up(end - first, kBlockRows);
      rows = std::min(end - first, divide_up(end - first, 6 * blocks) * 6);
      body(first, rows);
    }
  }

 private:
  // The kernel takes six rows at a time.
  [[nodiscard]] std::int64_t bound(std::int64_t task) const {
    return task == count_ ? rows_ : rows_ * task / count_ / 6 * 6;
  }

  std::int64_t rows_;
  std::int64_t count_;
};

template <typename T>
Scratch<T> room_for_panels(const LinearKernels<T>& table, std::int64_t depth,
                           std::int64_t columns) {
  return Scratch<T>(depth * divide_up(columns, table.panel_width) * table.panel_width);
}

template <typename T>
Scratch<T> packed(const LinearKernels<T>& table, Strided<T> right, std::int64_t depth,
                  std::int64_t columns) {
  Scratch<T> panels = room_for_panels(table, depth, columns);
  const std::int64_t width = table.panel_width;
  for_each_range(divide_up(columns, width), 4 * depth * width, [&](auto begin, auto end) {
    const std::int64_t first = begin * width;
    table.pack({right.data + (first * right.column_step), right.row_step, right.column_step}, depth,
               std::min(columns, end * width) - first, &panels[first * depth]);
  });
  return panels;
}

template <typename T>
Array forward(const Linear& layer, const Shape& shape) {
  const auto table = kernels<LinearKernels<T>>();
  const std::int64_t outputs = shape[1];
  std::vector<Input<T>> xs;
  std::vector<Scratch<T>> panels;
  for (const LinearTerm& term : layer.terms) {
    const std::int64_t inputs = term.x.shape[1];
    xs.emplace_back(term.x);
    panels.push_back(packed(table, {Input<T>(term.weight).data(), 1, inputs}, inputs, outputs));
  }
  const Input<T> bias = optional_input<T>(layer.bias);
  Output<T> out(shape);
  const RowTasks tasks(layer, kBlockRows / 4, 1024);
  parallel_for(tasks.count(), [&](std::int64_t task) {
    tasks.for_each_block(task, [&](std::int64_t first, std::int64_t rows) {
      T* const block = out.data() + (first * outputs);
      for (std::size_t t = 0; t < xs.size(); ++t) {
        const std::int64_t inputs = layer.terms[t].x.shape[1];
        table.multiply({.left = {&xs[t][first * inputs], inputs, 1},
                        .panels = panels[t].data(),
                        .rows = rows,
                        .depth = inputs,
                        .columns = outputs,
                        .out = block,
                        .start = t == 0 ? bias.data() : block,
                        .start_step = t == 0 ? 0 : outputs,
                        .relu = layer.relu && t + 1 == xs.size(),
                        .upcoming = &xs[t][(first + rows) * inputs],
                        .upcoming_size = std::min(rows, shape[0] - first - rows) * inputs});
      }
    });
  });
  return out.finish(layer.terms.front().x.dtype);
}

/// Some rows of the gradient before the ReLU, and what the next block is made of.
template <typename T>
struct GradientBlock {
  const T* rows;
  std::int64_t step;
  std::int64_t first;
  std::int64_t count;
  /// Of its task.
  bool is_first;
  const T* next_grad;
  const T* next_result;
  std::int64_t next_size;
};

/// The gradients of one term.
template <typename T>
class TermGradients {
 public:
  TermGradients(const LinearTerm& term, std::int64_t tasks)
      : term_(&term),
        outputs_(term.weight.shape[0]),
        inputs_(term.weight.shape[1]),
        grad_x_(term.wants_x ? term.x.shape : Shape{0}),
        grad_weight_(term.wants_weight && term.x.shape[0] > 0 ? tasks : 0, term.weight.shape) {
    if (term.wants_weight) x_ = Input<T>(term.x);
    if (term.wants_x) {
      weight_ = packed(table_, {Input<T>(term.weight).data(), inputs_, 1}, outputs_, inputs_);
    }
  }

  /// `panels` is room for as many rows of `x`.
  void add(std::int64_t task, const GradientBlock<T>& block, T* panels) const {
    const std::int64_t at = block.first * inputs_;
    if (term_->wants_x) {
      table_.multiply({.left = {block.rows, block.step, 1},
                       .panels = weight_.data(),
                       .rows = block.count,
                       .depth = outputs_,
                       .columns = inputs_,
                       .out = grad_x_.data() + at,
                       .upcoming = term_->wants_weight ? &x_[at] : nullptr,
                       .upcoming_size = block.count * inputs_});
    }
    if (!term_->wants_weight) return;
    table_.pack({&x_[at], inputs_, 1}, block.count, inputs_, panels);
    table_.multiply({.left = {block.rows, 1, block.step},
                     .panels = panels,
                     .rows = outputs_,
                     .depth = block.count,
                     .columns = inputs_,
                     .out = grad_weight_.part(task),
                     .start = block.is_first ? nullptr : grad_weight_.part(task),
                     .start_step = inputs_,
                     .upcoming = block.next_grad,
                     .also_upcoming = block.next_result,
                     .upcoming_size = block.next_size});
  }

  void finish(LinearGradients& gradients) {
    auto& x = gradients.x.emplace_back();
    auto& weight = gradients.weight.emplace_back();
    if (term_->wants_x) x = grad_x_.finish(term_->x.dtype);
    if (term_->wants_weight) weight = grad_weight_.total(term_->weight.dtype);
  }

 private:
  LinearKernels<T> table_ = kernels<LinearKernels<T>>();
  const LinearTerm* term_;
  std::int64_t outputs_;
  std::int64_t inputs_;
  Input<T> x_;
  Scratch<T> weight_;
  Output<T> grad_x_;
  PartialSums<T> grad_weight_;
};

/// `result` is null if the layer has no ReLU.
template <typename T>
LinearGradients backward(const T* grad, const T* result, const Linear& layer,
                         std::int64_t outputs) {
  const auto table = kernels<LinearKernels<T>>();
  // Each task has a gradient of every weight, which it must have enough rows to repay.
  const RowTasks tasks(layer, 2 * kBlockRows, 64);
  std::vector<TermGradients<T>> terms;
  std::int64_t widest = 0;
  for (const LinearTerm& term : layer.terms) {
    terms.emplace_back(term, tasks.count());
    widest = std::max(widest, term.x.shape[1]);
  }
  const PartialSums<T> grad_bias(tasks.count(), {outputs});
  // Rows that lie a power of two apart would share a few sets of the cache.
  constexpr std::int64_t kLine = kBufferAlignment / sizeof(T);
  const std::int64_t step = (divide_up(outputs, kLine) | 1) * kLine;
  const std::int64_t all_rows = layer.terms.front().x.shape[0];
  const auto from = [&](const T* values, std::int64_t row) {
    return values != nullptr ? values + (row * outputs) : nullptr;
  };
  parallel_for(tasks.count(), [&](std::int64_t task) {
    const Scratch<T> panels = room_for_panels(table, kBlockRows, widest);
    const Scratch<T> copy(kBlockRows * step);
    T* const sums = grad_bias.start(task);
    bool is_first = true;
    tasks.for_each_block(task, [&](std::int64_t first, std::int64_t rows) {
      table.sum_gradient(from(grad, first), from(result, first), rows, outputs, copy.data(), step,
                         sums);
      const std::int64_t next = first + rows;
      const GradientBlock<T> block{copy.data(),
                                   step,
                                   first,
                                   rows,
                                   std::exchange(is_first, false),
                                   from(grad, next),
                                   from(result, next),
                                   std::min(rows, all_rows - next) * outputs};
      for (const auto& term : terms) term.add(task, block, panels.data());
    });
  });
  LinearGradients gradients;
  for (auto& term : terms) term.finish(gradients);
  if (layer.bias) gradients.bias = grad_bias.total(layer.bias->dtype);
  return gradients;
}

}  // namespace

Array linear(const Linear& layer) {
  const Shape shape = checked_shape(Check("linear"), layer);
  return with_precision(layer.terms.front().x.dtype,
                        [&]<typename T>(T) { return forward<T>(layer, shape); });
}

LinearGradients linear_backward(const ArrayView& grad, const std::optional<ArrayView>& result,
                                const Linear& layer) {
  const Check check("linear_backward");
  const Shape shape = checked_shape(check, layer);
  check.values("grad", grad, shape);
  return with_precision(layer.terms.front().x.dtype, [&]<typename T>(T) {
    const Input<T> kept = relu_result<T>(check, layer.relu, result, shape);
    return backward(Input<T>(grad).data(), kept.data(), layer, shape[1]);
  });
}

}  // namespace isobatch::ops
