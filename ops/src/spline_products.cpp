#include "spline_products.hpp"

#include <algorithm>
#include <vector>

#include "kernels/product_kernels.hpp"
#include "partition.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// For matrices this small, ordering the terms would cost more than multiplying them one by one.
constexpr std::int64_t kLargestDirect = 9;
// The groups in one product. Its operands then stay in the cache.
constexpr std::int64_t kTileGroups = 192;
// Eigen rounds leftover rows and tiny products differently, so every product is padded past both.
constexpr std::int64_t kRowMultiple = 4;
constexpr std::int64_t kLeastExtents = 24;
// The weights' gradient holds the terms of this many blocks at a time.
constexpr std::int64_t kWaveBlocks = 32;

/// One task's two operands for a tile of groups, [groups, in] and [groups, out].
template <typename T>
class Tile {
 public:
  Tile(std::int64_t in, std::int64_t out)
      : in_(in), out_(out), left_(kTileGroups * in), right_(kTileGroups * out) {}

  /// Calls `body()` for each tile of the control point's groups.
  template <typename Body>
  void for_each(const TermBlock<T>& block, std::int64_t point, const Body& body) {
    block_ = &block;
    const std::int64_t end = block.point_offsets[point + 1];
    for (first_ = block.point_offsets[point]; first_ < end; first_ += kTileGroups) {
      count_ = std::min(kTileGroups, end - first_);
      body();
    }
  }

  void mix_sources(const T* x) {
    rows_.reduce({x, in_, block_->source.data(), block_->basis.data()},
                 {&block_->group_offsets[first_], count_}, Reduction::Sum, left_.data());
  }

  void take_targets(const T* grad) {
    for (std::int64_t i = 0; i < count_; ++i) {
      std::copy_n(grad + (block_->group_target[first_ + i] * out_), out_, &right_[i * out_]);
    }
  }

  void add_to_targets(const T* matrix, bool transposed, T* result) {
    multiply(left_.data(), in_, matrix, transposed, out_, right_.data());
    rows_.add_rows(right_.data(), &block_->group_target[first_], count_, out_, result);
  }

  void add_to_matrix(T* matrix) {
    products_.add_transposed_product(left_.data(), right_.data(), in_, count_, out_, matrix);
  }

  void write_basis_gradient(const T* matrix, const T* x, T* grad_basis) {
    multiply(right_.data(), out_, matrix, true, in_, left_.data());
    const std::int64_t* offsets = &block_->group_offsets[first_];
    groups_.resize(offsets[count_] - offsets[0]);
    dots_.resize(groups_.size());
    for (std::int64_t i = 0; i < count_; ++i) {
      std::fill_n(&groups_[offsets[i] - offsets[0]], offsets[i + 1] - offsets[i], i);
    }
    rows_.dot_rows(left_.data(), groups_.data(), x, &block_->source[offsets[0]], std::ssize(dots_),
                   in_, dots_.data());
    for (std::int64_t i = 0; i < std::ssize(dots_); ++i) {
      grad_basis[block_->position[offsets[0] + i]] = dots_[i];
    }
  }

 private:
  void multiply(T* rows, std::int64_t depth, const T* matrix, bool transposed, std::int64_t columns,
                T* result) {
    const std::int64_t padded =
        divide_up(std::max(count_, kLeastExtents - depth - columns), kRowMultiple) * kRowMultiple;
    std::fill(rows + (count_ * depth), rows + (padded * depth), T{0});
    products_.multiply(rows, matrix, transposed, padded, depth, columns, result);
  }

  ReduceKernels<T> rows_ = kernels<ReduceKernels<T>>();
  ProductKernels<T> products_ = kernels<ProductKernels<T>>();
  std::int64_t in_;
  std::int64_t out_;
  Scratch<T> left_;
  Scratch<T> right_;
  std::vector<std::int64_t> groups_;
  std::vector<T> dots_;
  const TermBlock<T>* block_ = nullptr;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
};

template <typename T>
void convolve_in_tiles(const TermSource<T>& terms, const T* x, const Matrices<T>& weight,
                       T* result) {
  const std::int64_t out = weight.out;
  const auto bounds = terms.blocks();
  parallel_for(std::ssize(bounds) - 1, [&](std::int64_t b) {
    const TermBlock<T> block(terms, bounds[b], bounds[b + 1]);
    Tile<T> tile(weight.in, out);
    std::fill(result + (bounds[b] * out), result + (bounds[b + 1] * out), T{0});
    for (std::int64_t point = 0; point < terms.control_points; ++point) {
      tile.for_each(block, point, [&] {
        tile.mix_sources(x);
        tile.add_to_targets(weight.of(point), weight.transposed, result);
      });
    }
  });
}

// Each control point's gradient belongs to one task, which adds the blocks in order.
template <typename T>
void gradients_in_tiles(const TermSource<T>& terms, const T* grad, const T* x,
                        const Matrices<T>& weight, T* grad_weight, T* grad_basis) {
  const std::int64_t matrix = weight.in * weight.out;
  if (grad_weight != nullptr) std::fill_n(grad_weight, terms.control_points * matrix, T{0});
  const auto bounds = terms.blocks();
  for (std::int64_t first = 0; first + 1 < std::ssize(bounds); first += kWaveBlocks) {
    std::vector<TermBlock<T>> wave(std::min(kWaveBlocks, std::ssize(bounds) - 1 - first));
    parallel_for(std::ssize(wave), [&](std::int64_t b) {
      wave[b] = TermBlock<T>(terms, bounds[first + b], bounds[first + b + 1]);
    });
    const auto tasks = cut_by_cost(terms.control_points, 4 * kTileGroups, [&](std::int64_t point) {
      std::int64_t groups = 0;
      for (const auto& block : wave) groups += block.point_offsets[point];
      return groups;
    });
    parallel_for(std::ssize(tasks) - 1, [&](std::int64_t task) {
      Tile<T> tile(weight.in, weight.out);
      for (std::int64_t point = tasks[task]; point < tasks[task + 1]; ++point) {
        const auto add_tile = [&] {
          tile.take_targets(grad);
          if (grad_weight != nullptr) {
            tile.mix_sources(x);
            tile.add_to_matrix(grad_weight + (point * matrix));
          }
          if (grad_basis != nullptr) {
            tile.write_basis_gradient(weight.of(point), x, grad_basis);
          }
        };
        for (const auto& block : wave) tile.for_each(block, point, add_tile);
      }
    });
  }
}

// Calls `body(source, position in the basis)` for each term of the target.
template <typename T, typename Body>
void for_each_term(const TermSource<T>& terms, std::int64_t target, const Body& body) {
  for (std::int64_t p = terms.first_edge(target); p < terms.first_edge(target + 1); ++p) {
    const std::int64_t e = member_at(terms.edges, p);
    const std::int64_t source = terms.source != nullptr ? terms.source[e] : e;
    for (std::int64_t s = 0; s < terms.basis_size; ++s) body(source, (e * terms.basis_size) + s);
  }
}

template <typename T>
void convolve_directly(const TermSource<T>& terms, const T* x, const Matrices<T>& weight,
                       T* result) {
  const std::int64_t in_step = weight.transposed ? 1 : weight.out;
  const std::int64_t out_step = weight.transposed ? weight.in : 1;
  const auto bounds = terms.blocks();
  parallel_for(std::ssize(bounds) - 1, [&](std::int64_t b) {
    for (std::int64_t target = bounds[b]; target < bounds[b + 1]; ++target) {
      for (std::int64_t o = 0; o < weight.out; ++o) {
        T total = 0;
        for (std::int64_t i = 0; i < weight.in; ++i) {
          const std::int64_t entry = (i * in_step) + (o * out_step);
          for_each_term(terms, target, [&](std::int64_t source, std::int64_t at) {
            total += terms.basis[at] * x[(source * weight.in) + i] *
                     weight.of(terms.weight_index[at])[entry];
          });
        }
        result[(target * weight.out) + o] = total;
      }
    }
  });
}

// Each entry of the matrices belongs to one task, and the basis to another.
template <typename T>
void gradients_directly(const TermSource<T>& terms, const T* grad, const T* x,
                        const Matrices<T>& weight, T* grad_weight, T* grad_basis) {
  const std::int64_t matrix = weight.in * weight.out;
  const auto for_each_product = [&](std::int64_t entry, const auto& body) {
    const T* const column = x + (entry / weight.out);
    for (std::int64_t target = 0, o = entry % weight.out; target < terms.edges.count; ++target) {
      const T given = grad[(target * weight.out) + o];
      for_each_term(terms, target, [&](std::int64_t source, std::int64_t at) {
        body(at, terms.weight_index[at], given * column[source * weight.in]);
      });
    }
  };
  parallel_for(matrix + 1, [&](std::int64_t task) {
    if (task == 0 && grad_basis != nullptr) {
      std::fill_n(grad_basis, terms.first_edge(terms.edges.count) * terms.basis_size, T{0});
      for (std::int64_t entry = 0; entry < matrix; ++entry) {
        for_each_product(entry, [&](std::int64_t at, std::int64_t point, T product) {
          grad_basis[at] += product * weight.of(point)[entry];
        });
      }
    } else if (task > 0 && grad_weight != nullptr) {
      std::vector<double> totals(terms.control_points);
      for_each_product(task - 1, [&](std::int64_t at, std::int64_t point, T product) {
        totals[point] += product * terms.basis[at];
      });
      for (std::int64_t point = 0; point < terms.control_points; ++point) {
        grad_weight[(point * matrix) + task - 1] = static_cast<T>(totals[point]);
      }
    }
  });
}

}  // namespace

template <typename T>
void convolve(const TermSource<T>& terms, const T* x, const Matrices<T>& weight, T* result) {
  const bool is_tiny = weight.in * weight.out <= kLargestDirect;
  (is_tiny ? convolve_directly<T> : convolve_in_tiles<T>)(terms, x, weight, result);
}

template <typename T>
void filter_gradients(const TermSource<T>& terms, const T* grad, const T* x,
                      const Matrices<T>& weight, T* grad_weight, T* grad_basis) {
  const bool is_tiny = weight.in * weight.out <= kLargestDirect;
  (is_tiny ? gradients_directly<T> : gradients_in_tiles<T>)(terms, grad, x, weight, grad_weight,
                                                            grad_basis);
}

template void convolve(const TermSource<float>&, const float*, const Matrices<float>&, float*);
template void convolve(const TermSource<double>&, const double*, const Matrices<double>&, double*);
template void filter_gradients(const TermSource<float>&, const float*, const float*,
                               const Matrices<float>&, float*, float*);
template void filter_gradients(const TermSource<double>&, const double*, const double*,
                               const Matrices<double>&, double*, double*);

}  // namespace isobatch::ops
