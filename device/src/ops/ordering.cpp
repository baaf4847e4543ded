// The operators that order each segment's rows, or each row's elements.
#include <numeric>

#include "isobatch/device/dense.hpp"
#include "isobatch/device/quantile.hpp"
#include "isobatch/device/sort.hpp"
#include "popops/Cast.hpp"
#include "popops/Reduce.hpp"
#include "quantile_rules.hpp"
#include "segment_vertex.hpp"

namespace isobatch::device {
namespace {

struct Quantile : SegmentVertex {
  InRows<float> x;
  /// [segments * quantiles, columns].
  OutRows<float> out;
  poplar::Vector<double> q;
  ops::Interpolation interpolation{};
  float fill = 0;

  void fields(FieldNamer name) const {
    segment_fields(name);
    name("x", x), name("out", out), name("q", q), name("interpolation", interpolation),
        name("fill", fill);
  }

  void rank_column(std::size_t segment, std::size_t column, std::span<unsigned> rows) const {
    const float* const values = rows.empty() ? nullptr : &x[0][column];
    const auto value_of = [values, step = x.stride()](unsigned row) { return values[row * step]; };
    const bool has_nan = std::ranges::any_of(rows, is_nan<float>, value_of);
    if (!has_nan) std::ranges::sort(rows, {}, value_of);
    for (std::size_t j = 0; j < q.size(); ++j) {
      float& result = out[(segment * q.size()) + j][column];
      result = has_nan ? std::numeric_limits<float>::quiet_NaN() : fill;
      if (has_nan || rows.empty()) continue;
      const ops::QuantileRanks ranks = ops::quantile_ranks(q[j], std::ssize(rows), interpolation);
      const float low = value_of(rows[ranks.low]);
      const float high = value_of(rows[ranks.high]);
      result = low == high ? low
                           : (low * static_cast<float>(1 - ranks.fraction)) +
                                 (high * static_cast<float>(ranks.fraction));
    }
  }

  void compute() const {
    for_each_segment(out.size() / q.size(), [&](std::size_t segment, std::span<unsigned> rows) {
      for (std::size_t column = 0; column < out[0].size(); ++column)
        rank_column(segment, column, rows);
    });
  }
};

/// The two rows between which each quantile lies, and their shares of its gradient.
struct QuantileShares : SegmentVertex {
  InRows<float> x;
  /// [segments * quantiles, columns].
  InRows<float> grad;
  /// Both [segments * quantiles * 2, columns].
  OutRows<unsigned> picked;
  OutRows<float> shares;
  poplar::Vector<double> q;
  ops::Interpolation interpolation{};

  void fields(FieldNamer name) const {
    segment_fields(name);
    name("x", x), name("grad", grad), name("picked", picked), name("shares", shares);
    name("q", q), name("interpolation", interpolation);
  }

  void share_column(std::size_t segment, std::size_t column, std::span<unsigned> rows) const {
    // The first NaN comes first, and then takes all.
    std::ranges::sort(rows, {}, [&](unsigned row) {
      const float value = x[row][column];
      return std::tuple(!is_nan(value), is_nan(value) ? 0 : value, row);
    });
    const bool has_ranks = !rows.empty() && !is_nan(x[rows[0]][column]);
    for (std::size_t j = 0; j < q.size(); ++j) {
      const std::size_t slot = (segment * q.size()) + j;
      const ops::QuantileRanks ranks =
          has_ranks ? ops::quantile_ranks(q[j], std::ssize(rows), interpolation)
                    : ops::QuantileRanks{};
      const float whole = grad[slot][column];
      picked[2 * slot][column] = rows.empty() ? kStrict.padding : rows[ranks.low];
      picked[(2 * slot) + 1][column] = ranks.fraction == 0 ? kStrict.padding : rows[ranks.high];
      shares[2 * slot][column] = whole * static_cast<float>(1 - ranks.fraction);
      shares[(2 * slot) + 1][column] = whole * static_cast<float>(ranks.fraction);
    }
  }

  void compute() const {
    for_each_segment(grad.size() / q.size(), [&](std::size_t segment, std::span<unsigned> rows) {
      for (std::size_t column = 0; column < grad[0].size(); ++column)
        share_column(segment, column, rows);
    });
  }
};

/// Each segment's first rows, by descending key if there are keys.
struct Slots : SegmentVertex {
  In<float> keys;
  OutRows<int> out;

  void fields(FieldNamer name) const {
    segment_fields(name);
    name("keys", keys), name("out", out);
  }

  void compute() const {
    const auto place = [&](unsigned row) {
      return std::tuple(!is_nan(keys[row]), is_nan(keys[row]) ? 0 : -keys[row], row);
    };
    for_each_segment(out.size(), [&](std::size_t segment, std::span<unsigned> rows) {
      const auto used = rows.begin() + std::min(rows.size(), out[segment].size());
      if (!keys.empty()) std::ranges::partial_sort(rows, used, {}, place);
      std::fill(std::copy(rows.begin(), used, out[segment].begin()), out[segment].end(), kNoRow);
    });
  }
};

template <typename T>
struct SortOrder : poplar::SupervisorVertex {
  InRows<T> keys;
  OutRows<int> out;
  bool descending = false;

  void fields(FieldNamer name) const {
    name("keys", keys), name("out", out), name("descending", descending);
  }

  void compute() const {
    for (std::size_t row = 0; row < out.size(); ++row) {
      const T* const key = keys[row].data();
      const auto rank = [key](int i) {
        return std::pair(is_nan(key[i]), is_nan(key[i]) ? 0 : key[i]);
      };
      std::iota(out[row].begin(), out[row].end(), 0);
      std::sort(out[row].begin(), out[row].end(), [&](int a, int b) {
        return rank(a) == rank(b) ? a < b : (rank(a) < rank(b)) != descending;
      });
    }
  }
};

void describe_ordering(CodeletSink& sink) {
  const auto add_sort = [&]<typename T>(T) {
    add_codelet<SortOrder<T>>(sink, templateVertex("isobatch::SortOrder", kTypeOf<T>));
  };
  add_sort(float{}), add_sort(int{}), add_sort(std::int64_t{});
  add_codelet<Quantile>(sink, "isobatch::Quantile");
  add_codelet<QuantileShares>(sink, "isobatch::QuantileShares");
  add_codelet<Slots>(sink, "isobatch::Slots");
}

DenseBatch fill_slots(const Builder& op, const Tensor& x, const Tensor& keys,
                      const Segments& segments, std::size_t slots, std::uint64_t fill) {
  op.graph.addCodelets(describe_ordering);
  const Tensor rows = spread(op.graph, poplar::INT, {segments.count, slots}, {op.name, "rows"});
  const SegmentStage stage(op, "isobatch::Slots", segments, x.dim(0), rows,
                           {1, keys.dim(0) > 0 ? 1.0 : 0.0, static_cast<double>(slots)});
  for (const Cell& cell : stage.cells())
    stage.add(op, cell, {{"keys", keys}, {"out", rows.slice(cell.rows)}});
  const Tensor values = gather_rows(op.graph, x, as_bits(rows).flatten(), kStrict, fill,
                                    kMemoryProportion, op.prog, op.name);
  return {values.reshape({segments.count, slots, x.dim(1)}),
          popops::map(op.graph, popops::expr::BinaryOpType::NOT_EQUAL, as_bits(rows), op.no_row(),
                      op.prog, op.name),
          rows};
}

void prepare_quantiles(const Builder& op, const Tensor& x, const ops::Quantiles& quantiles) {
  op.check.values("x", x, {kAny, kAny});
  const DType dtype = x.elementType() == poplar::HALF ? DType::Float16 : DType::Float32;
  Builder::with_host_checks([&] { check_quantiles(ops::Check("quantile"), quantiles, dtype); });
  op.graph.addCodelets(describe_ordering);
}

/// A cell of [segments, n, columns], as a matrix.
Tensor matrix_of(const Tensor& tensor, const Cell& cell) {
  return tensor.slice(cell.rows)
      .slice(cell.columns, 2)
      .reshape({cell.rows.size() * tensor.dim(1), cell.columns.size()});
}

}  // namespace

Tensor quantile(Graph& graph, const Tensor& x, const Segments& segments,
                const ops::Quantiles& quantiles, Sequence& prog, const DebugContext& name) {
  const Builder op("quantile", graph, prog, name);
  prepare_quantiles(op, x, quantiles);
  const std::size_t count = quantiles.q.size();
  const Tensor values = op.as(poplar::FLOAT, x);
  const Tensor result = spread(graph, poplar::FLOAT, {segments.count, count, x.dim(1)}, op.name);
  const SegmentStage stage(op, "isobatch::Quantile", segments, x.dim(0), result,
                           {x.dim(1), 1, static_cast<double>(count)});
  for (const Cell& cell : stage.cells()) {
    const poplar::VertexRef vertex =
        stage.add(op, cell,
                  {{"x", values.slice(cell.columns, 1)},
                   {"out", matrix_of(result, cell)},
                   {"interpolation", quantiles.interpolation},
                   {"fill", static_cast<float>(quantiles.fill_value)}});
    graph.setInitialValue(vertex["q"], quantiles.q);
  }
  return op.as(x.elementType(), result);
}

Tensor quantile_backward(Graph& graph, const Tensor& grad, const Tensor& x,
                         const Segments& segments, const ops::Quantiles& quantiles, Sequence& prog,
                         const DebugContext& name) {
  const Builder op("quantile_backward", graph, prog, name);
  prepare_quantiles(op, x, quantiles);
  const std::size_t rows = x.dim(0);
  const std::size_t columns = x.dim(1);
  const std::size_t picks = 2 * quantiles.q.size();
  op.check.values("grad", grad, {segments.count, quantiles.q.size(), columns});
  const Tensor values = op.as(poplar::FLOAT, x);
  const Tensor incoming = op.as(poplar::FLOAT, grad);
  const Tensor index = op.indices("index", segments.index, {rows}, segments.mask);
  const Tensor shares = spread(graph, poplar::FLOAT, {segments.count, picks, columns}, op.name);
  const Tensor picked = graph.clone(poplar::UNSIGNED_INT, shares, op.name);
  const SegmentStage stage(op, "isobatch::QuantileShares", {index, segments.count}, rows, shares,
                           {columns, 1, 2.5 * static_cast<double>(picks)});
  for (const Cell& cell : stage.cells()) {
    const poplar::VertexRef vertex = stage.add(op, cell,
                                               {{"x", values.slice(cell.columns, 1)},
                                                {"grad", matrix_of(incoming, cell)},
                                                {"picked", matrix_of(picked, cell)},
                                                {"shares", matrix_of(shares, cell)},
                                                {"interpolation", quantiles.interpolation}});
    graph.setInitialValue(vertex["q"], quantiles.q);
  }

  // Each row fetches its segment's picks, and keeps the shares of those that name it.
  const auto by_row = [&](const Tensor& table, std::uint64_t fill) {
    return gather_rows(graph, table.reshape({segments.count, picks * columns}), index, kStrict,
                       fill, kMemoryProportion, prog, op.name)
        .reshape({rows, picks, columns});
  };
  std::vector<unsigned> numbers(rows);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor own = spread(graph, poplar::UNSIGNED_INT, {rows, 1, 1}, {op.name, "row numbers"});
  graph.setInitialValue(own, poplar::ArrayRef<unsigned>(numbers));
  const Tensor zero = spread(graph, poplar::FLOAT, {}, {op.name, "zero"});
  graph.setInitialValue(zero, 0);
  const Tensor is_picked = popops::map(graph, popops::expr::BinaryOpType::EQUAL,
                                       by_row(picked, kStrict.padding), own, prog, op.name);
  const Tensor kept = popops::select(graph, by_row(shares, 0), zero, is_picked, prog, op.name);
  return popops::reduce(graph, kept, x.elementType(), {1}, popops::Operation::ADD, prog, op.name);
}

Tensor sort_order(Graph& graph, const Tensor& keys, bool descending, Sequence& prog,
                  const DebugContext& name) {
  const Builder op("sort_order", graph, prog, name);
  op.check.shape("keys", keys, {kAny, kAny});
  op.check.type("keys", keys.elementType(),
                {poplar::FLOAT, poplar::HALF, poplar::INT, poplar::LONGLONG});
  graph.addCodelets(describe_ordering);
  const Tensor values = op.as(wide(keys.elementType()), keys);
  Tensor order = spread(graph, poplar::INT, keys.shape(), op.name);
  const auto length = static_cast<double>(keys.dim(1));
  const auto cycles = [&](double rows) {
    return kCompareCycles * rows * length * std::log2(length + 2);
  };
  const auto size = static_cast<double>(graph.getTarget().getTypeSize(values.elementType()));
  const Grid grid(graph, order, {keys.dim(0), 1, 1}, {}, [&](const Cut& cut) {
    return Cost{cycles(cut.rows), cut.rows * length * (size + 4)};
  });
  const Stage stage(graph, templateVertex("isobatch::SortOrder", values.elementType()), prog,
                    op.name);
  for (const Cell& cell : grid.cells()) {
    stage.add(cell.tile,
              {{"keys", values.slice(cell.rows)},
               {"out", order.slice(cell.rows)},
               {"descending", descending}},
              vertex_cycles(cycles(static_cast<double>(cell.rows.size()))));
  }
  return order;
}

DenseBatch sort_pool(Graph& graph, const Tensor& x, const Segments& segments, std::size_t k,
                     Sequence& prog, const DebugContext& name) {
  const Builder op("sort_pool", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  if (x.dim(1) == 0) op.check.fail("x must have at least one channel");
  // As a tensor of its own, the last channel reaches every tile in one piece.
  const Tensor keys = popops::cast(graph, x.slice(x.dim(1) - 1, x.dim(1), 1).flatten(),
                                   poplar::FLOAT, prog, op.name);
  return fill_slots(op, x, keys, segments, k, 0);
}

DenseBatch dense_batch(Graph& graph, const Tensor& x, const Segments& segments, std::size_t slots,
                       const Scalar& fill_value, Sequence& prog, const DebugContext& name) {
  const Builder op("dense_batch", graph, prog, name);
  op.check.shape("x", x, {kAny, kAny});
  std::uint64_t fill = 0;
  try {
    fill =
        std::visit([&](auto value) { return bits_of({&value, 1}, x.elementType()); }, fill_value);
  } catch (const poplar::type_error&) {
    op.check.fail(x.elementType(), " cannot hold the fill_value ", to_string(fill_value));
  }
  return fill_slots(op, x, graph.addVariable(poplar::FLOAT, {0}), segments, slots, fill);
}

}  // namespace isobatch::device
