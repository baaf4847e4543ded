// The operators that order each segment's rows, or each row's elements.
#include <numeric>

#include "isobatch/device/dense.hpp"
#include "isobatch/device/quantile.hpp"
#include "isobatch/device/sort.hpp"
#include "popops/Cast.hpp"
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

}  // namespace

Tensor quantile(Graph& graph, const Tensor& x, const Segments& segments,
                const ops::Quantiles& quantiles, Sequence& prog, const DebugContext& name) {
  const Builder op("quantile", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  if (quantiles.q.empty()) op.check.fail("q must hold at least one quantile");
  for (const double q : quantiles.q) {
    if (std::isnan(q) || q < 0 || q > 1) op.check.fail("q must be in [0, 1], not ", q);
  }
  graph.addCodelets(describe_ordering);
  const std::size_t count = quantiles.q.size();
  const Tensor values = op.as(poplar::FLOAT, x);
  const Tensor result = spread(graph, poplar::FLOAT, {segments.count, count, x.dim(1)}, op.name);
  const SegmentStage stage(op, "isobatch::Quantile", segments, x.dim(0), result,
                           {x.dim(1), 1, static_cast<double>(count)});
  for (const Cell& cell : stage.cells()) {
    const Tensor out = result.slice(cell.rows).slice(cell.columns, 2);
    const poplar::VertexRef vertex =
        stage.add(op, cell,
                  {{"x", values.slice(cell.columns, 1)},
                   {"out", out.reshape({cell.rows.size() * count, cell.columns.size()})},
                   {"interpolation", quantiles.interpolation},
                   {"fill", static_cast<float>(quantiles.fill_value)}});
    graph.setInitialValue(vertex["q"], quantiles.q);
  }
  return op.as(x.elementType(), result);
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
