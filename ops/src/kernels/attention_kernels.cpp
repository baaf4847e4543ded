#include "attention_kernels.hpp"

#include "eigen.hpp"
#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

using Int = std::int64_t;

Int padded(Int count) { return (count + kAttentionStep - 1) / kAttentionStep * kAttentionStep; }

/// A matrix in working memory. As the right side of a product, its rows must be contiguous.
template <typename T>
struct Matrix {
  T* data;
  Int row_step;
  Int column_step = 1;

  T& operator()(Int row, Int column) const {
    return data[(row * row_step) + (column * column_step)];
  }
  [[nodiscard]] Matrix transposed() const { return {data, column_step, row_step}; }
};

template <int Rows, typename T>
void multiply_rows(Matrix<T> a, Matrix<T> b, Int first, Int depth, bool adds, Matrix<T> out) {
  for (Int column = 0; column < out.row_step; column += kLanes<T>) {
    Vector<T> sums[Rows];  // NOLINT(*-avoid-c-arrays)
    for (int r = 0; r < Rows; ++r) sums[r] = adds ? load(&out(first + r, column)) : Vector<T>{};
    for (Int i = 0; i < depth; ++i) {
      const Vector<T> right = load(&b(i, column));
      for (int r = 0; r < Rows; ++r) {
        sums[r] = multiply_add<T>(splat(a(first + r, i)), right, sums[r]);
      }
    }
    for (int r = 0; r < Rows; ++r) store(&out(first + r, column), sums[r]);
  }
}

/// `out = a * b`, or `out += a * b`. The matrices are too small to repay Eigen's packing.
template <typename T>
void multiply(Matrix<T> a, Matrix<T> b, Int rows, Int depth, bool adds, Matrix<T> out) {
  Int row = 0;
  for (; row + 8 <= rows; row += 8) multiply_rows<8>(a, b, row, depth, adds, out);
  for (; row + 2 <= rows; row += 2) multiply_rows<2>(a, b, row, depth, adds, out);
  if (row < rows) multiply_rows<1>(a, b, row, depth, adds, out);
}

template <typename T>
void softmax(T* row, Int count) {
  using Block = Eigen::Array<T, kAttentionStep, 1>;
  const Int end = padded(count);
  for (Int i = count; i < end; ++i) row[i] = row[0];
  Block most = Eigen::Map<Block>(row);
  for (Int i = kAttentionStep; i < end; i += kAttentionStep) {
    most = most.max(Eigen::Map<Block>(row + i));
  }
  const T shift = most.maxCoeff();
  for (Int i = 0; i < end; i += kAttentionStep) {
    Eigen::Map<Block> block(row + i);
    block = (block - shift).exp();
  }
  for (Int i = count; i < end; ++i) row[i] = 0;
  Block sums = Block::Zero();
  for (Int i = 0; i < end; i += kAttentionStep) sums += Eigen::Map<Block>(row + i);
  const T share = 1 / sums.sum();
  for (Int i = 0; i < end; ++i) row[i] *= share;
}

/// The portable form has the same hash.
std::uint32_t mixed(std::uint32_t x) {
  x = (x ^ (x >> 16U)) * 0x45d9f3bU;
  x = (x ^ (x >> 16U)) * 0x45d9f3bU;
  return x ^ (x >> 16U);
}

/// One head of one segment, with its rows copied into working memory.
template <typename T>
class Head {
 public:
  Head(const AttentionJob<T>& job, Int head)
      : job_(job),
        head_(head),
        keys_(padded(job.num_keys)),
        channels_(padded(job.channels)),
        free_(job.scratch) {}

  void forward(T* out) {
    const Matrix<T> keys_by_channel = key_columns(job_.keys);
    const Matrix<T> values = key_rows(job_.values);
    const Matrix<T> block = take(kQueryBlock, channels_);
    const Matrix<T> weights = take(kQueryBlock, keys_);
    for_each_block([&](const Int* rows, Int count) {
      weigh(rows, count, keys_by_channel, block, weights);
      drop(rows, count, weights);
      multiply(weights, values, count, job_.num_keys, false, block);
      write(block, rows, count, 1, out);
    });
  }

  void backward(const T* grad, T* grad_queries, T* grad_keys, T* grad_values) {
    const Matrix<T> keys_by_channel = key_columns(job_.keys);
    const Matrix<T> values_by_channel = key_columns(job_.values);
    const Matrix<T> keys = key_rows(job_.keys);
    const Matrix<T> to_keys = take(keys_, channels_);
    const Matrix<T> to_values = take(keys_, channels_);
    const Matrix<T> queries = take(kQueryBlock, channels_);
    const Matrix<T> block = take(kQueryBlock, channels_);
    const Matrix<T> weights = take(kQueryBlock, keys_);
    const Matrix<T> to_scores = take(kQueryBlock, keys_);
    for_each_block([&](const Int* rows, Int count) {
      weigh(rows, count, keys_by_channel, queries, weights);
      read(grad, rows, count, 1, block);
      multiply(block, values_by_channel, count, job_.channels, false, to_scores);
      drop(rows, count, to_scores);
      for (Int i = 0; i < count; ++i) through_softmax(&weights(i, 0), &to_scores(i, 0));
      drop(rows, count, weights);
      multiply(weights.transposed(), block, job_.num_keys, count, true, to_values);
      multiply(to_scores.transposed(), queries, job_.num_keys, count, true, to_keys);
      multiply(to_scores, keys, count, job_.num_keys, false, block);
      write(block, rows, count, job_.scale, grad_queries);
    });
    write(to_keys, job_.key_rows, job_.num_keys, 1, grad_keys);
    write(to_values, job_.key_rows, job_.num_keys, 1, grad_values);
  }

 private:
  /// Zeros.
  Matrix<T> take(Int rows, Int columns) {
    const Matrix<T> matrix{free_, columns};
    std::memset(free_, 0, rows * columns * sizeof(T));
    free_ += rows * columns;
    return matrix;
  }

  Matrix<T> key_rows(const T* source) {
    const Matrix<T> matrix = take(keys_, channels_);
    read(source, job_.key_rows, job_.num_keys, 1, matrix);
    return matrix;
  }

  Matrix<T> key_columns(const T* source) {
    const Matrix<T> matrix = take(channels_, keys_);
    read(source, job_.key_rows, job_.num_keys, 1, matrix.transposed());
    return matrix;
  }

  [[nodiscard]] Int start(Int row) const { return ((row * job_.heads) + head_) * job_.channels; }

  void read(const T* source, const Int* rows, Int count, T factor, Matrix<T> to) const {
    for (Int i = 0; i < count; ++i) {
      const T* row = source + start(rows[i]);
      for (Int c = 0; c < job_.channels; ++c) to(i, c) = factor * row[c];
    }
  }

  void write(Matrix<T> from, const Int* rows, Int count, T factor, T* target) const {
    for (Int i = 0; i < count; ++i) {
      T* row = target + start(rows[i]);
      for (Int c = 0; c < job_.channels; ++c) row[c] = factor * from(i, c);
    }
  }

  template <typename Body>
  void for_each_block(const Body& body) const {
    for (Int first = 0; first < job_.num_queries; first += kQueryBlock) {
      body(job_.query_rows + first, lesser(kQueryBlock, job_.num_queries - first));
    }
  }

  /// Fills in the scaled queries and their weights.
  void weigh(const Int* rows, Int count, Matrix<T> keys_by_channel, Matrix<T> queries,
             Matrix<T> weights) const {
    read(job_.queries, rows, count, job_.scale, queries);
    multiply(queries, keys_by_channel, count, job_.channels, false, weights);
    for (Int i = 0; i < count; ++i) softmax(&weights(i, 0), job_.num_keys);
  }

  void through_softmax(const T* weights, T* grad) const {
    Vector<T> sums{};
    for (Int j = 0; j < keys_; j += kLanes<T>) sums += load(weights + j) * load(grad + j);
    T mean = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) mean += sums[lane];
    for (Int j = 0; j < keys_; ++j) grad[j] = weights[j] * (grad[j] - mean);
  }

  void drop(const Int* rows, Int count, Matrix<T> weights) const {
    if (job_.dropout == 0) return;
    const auto least = static_cast<std::uint32_t>(job_.dropout * 0xffffffffU);
    const T factor = job_.dropout < 1 ? static_cast<T>(1 / (1 - job_.dropout)) : 0;
    for (Int i = 0; i < count; ++i) {
      const auto position = static_cast<std::uint32_t>((rows[i] * job_.heads) + head_);
      const std::uint32_t query = mixed(mixed(position) ^ job_.seed);
      T* row = &weights(i, 0);
      for (Int j = 0; j < job_.num_keys; ++j) {
        const std::uint32_t draw = mixed(query ^ static_cast<std::uint32_t>(job_.key_rows[j]));
        row[j] *= draw >= least ? factor : 0;
      }
    }
  }

  AttentionJob<T> job_;
  Int head_;
  Int keys_;
  Int channels_;
  T* free_;
};

template <typename T>
void forward(const AttentionJob<T>& job, T* out) {
  for (Int head = 0; head < job.heads; ++head) Head<T>(job, head).forward(out);
}

template <typename T>
void backward(const AttentionJob<T>& job, const T* grad, T* grad_queries, T* grad_keys,
              T* grad_values) {
  for (Int head = 0; head < job.heads; ++head) {
    Head<T>(job, head).backward(grad, grad_queries, grad_keys, grad_values);
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
AttentionKernels<T> AttentionKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::forward<T>, ISOBATCH_ISA::backward<T>};
}

template AttentionKernels<float> AttentionKernels<float>::compiled_for<kIsa>();
template AttentionKernels<double> AttentionKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops
