#include "isobatch/device/dense.hpp"

#include "sorting.hpp"

namespace isobatch::device {
namespace {

/// The places of each segment's first rows, in the sorted order.
struct Slots : poplar::SupervisorVertex {
  InRows<unsigned> ranges;
  OutRows<unsigned> out;

  void fields(FieldNamer name) const { name("ranges", ranges), name("out", out); }

  void compute() const {
    for (std::size_t segment = 0; segment < out.size(); ++segment) {
      const Interval range = range_of(ranges[segment]);
      for (std::size_t slot = 0; slot < out[segment].size(); ++slot)
        out[segment][slot] = slot < range.size() ? range.begin() + slot : kStrict.padding;
    }
  }
};

void describe_slots(CodeletSink& sink) { add_codelet<Slots>(sink, "isobatch::Slots"); }

/// Each segment's first rows, by descending key.
DenseBatch fill_slots(const Builder& op, const Tensor& x, const Tensor& keys,
                      const Segments& segments, std::size_t slots, std::uint64_t fill) {
  op.graph.addCodelets(describe_slots);
  const SortedSegments sorted = sort_segments(op, keys.expand({0}), segments, Order::Descending);
  const Tensor places = spread(op.graph, poplar::UNSIGNED_INT, {segments.count, slots}, op.name);
  const auto width = static_cast<double>(slots);
  op.by_rows("isobatch::Slots", places, segments.count, {width, 4 * width}, [&](Interval own) {
    return Fields{{"ranges", sorted.ranges.slice(own)}, {"out", places.slice(own)}};
  });
  const auto gather = [&](const Tensor& table, const Tensor& index, std::uint64_t none) {
    return gather_rows(op.graph, table, index.flatten(), kStrict, none, kMemoryProportion, op.prog,
                       op.name)
        .reshape({segments.count, slots, table.dim(1)});
  };
  const Tensor rows =
      gather(compacted(op, sorted.positions.transpose()), places, kStrict.padding).squeeze({2});
  return {gather(x, rows, fill),
          popops::map(op.graph, popops::expr::BinaryOpType::NOT_EQUAL, places, op.no_row(), op.prog,
                      op.name),
          rows.reinterpret(poplar::INT)};
}

}  // namespace

DenseBatch sort_pool(Graph& graph, const Tensor& x, const Segments& segments, std::size_t k,
                     Sequence& prog, const DebugContext& name) {
  const Builder op("sort_pool", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  if (x.dim(1) == 0) op.check.fail("x must have at least one channel");
  const Tensor keys = op.as(poplar::FLOAT, x.slice(x.dim(1) - 1, x.dim(1), 1).flatten());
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
  // Within a segment these are all equal.
  const Tensor keys = op.indices("index", segments.index, {x.dim(0)}).reinterpret(poplar::INT);
  return fill_slots(op, x, keys, segments, slots, fill);
}

}  // namespace isobatch::device
