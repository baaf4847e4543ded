// Each channel is sorted by segment. A segment then picks its first element, which tells whether it
// has a NaN, and the two between which each quantile lies.
#include "isobatch/device/quantile.hpp"

#include <numeric>

#include "popops/Reduce.hpp"
#include "quantile_rules.hpp"
#include "sorting.hpp"

namespace isobatch::device {
namespace {

constexpr unsigned kNone = kStrict.padding;

/// The base of codelets that work on the picks of some segments.
struct QuantileVertex : poplar::SupervisorVertex {
  InRows<unsigned> ranges;
  poplar::Vector<double> q;
  ops::Interpolation interpolation{};

  void quantile_fields(FieldNamer name) const {
    name("ranges", ranges), name("q", q), name("interpolation", interpolation);
  }

  /// The rows of one quantile, in matrices that have all picks, or all quantiles, of the segments.
  struct Place {
    std::size_t first;
    std::size_t low;
    std::size_t high;
    std::size_t quantile;
  };

  /// Calls `visit(place, range, ranks)`.
  void for_each_quantile(const auto& visit) const {
    for (std::size_t segment = 0; segment < ranges.size(); ++segment) {
      const Interval range = range_of(ranges[segment]);
      const std::size_t first = segment * (1 + (2 * q.size()));
      for (std::size_t j = 0; j < q.size(); ++j) {
        const auto size = static_cast<std::int64_t>(range.size());
        visit(Place{first, first + 1 + (2 * j), first + 2 + (2 * j), (segment * q.size()) + j},
              range,
              size > 0 ? ops::quantile_ranks(q[j], size, interpolation) : ops::QuantileRanks{});
      }
    }
  }
};

struct Picks : QuantileVertex {
  Out<unsigned> out;

  void fields(FieldNamer name) const { quantile_fields(name), name("out", out); }

  void compute() const {
    std::ranges::fill(out, kNone);
    for_each_quantile([&](Place at, Interval range, ops::QuantileRanks ranks) {
      if (range.size() == 0) return;
      out[at.first] = range.begin();
      out[at.low] = range.begin() + ranks.low;
      out[at.high] = range.begin() + ranks.high;
    });
  }
};

struct Interpolate : QuantileVertex {
  InRows<unsigned> keys;
  OutRows<float> out;
  float fill = 0;

  void fields(FieldNamer name) const {
    quantile_fields(name), name("keys", keys), name("out", out), name("fill", fill);
  }

  [[nodiscard]] float quantile_of(Place at, std::size_t column, double fraction) const {
    if (is_nan(value_of(keys[at.first][column]))) return std::numeric_limits<float>::quiet_NaN();
    const float low = value_of(keys[at.low][column]);
    const float high = value_of(keys[at.high][column]);
    if (low == high) return low;
    return (low * static_cast<float>(1 - fraction)) + (high * static_cast<float>(fraction));
  }

  void compute() const {
    for_each_quantile([&](Place at, Interval range, ops::QuantileRanks ranks) {
      for (std::size_t c = 0; c < out[0].size(); ++c)
        out[at.quantile][c] = range.size() == 0 ? fill : quantile_of(at, c, ranks.fraction);
    });
  }
};

/// The two rows between which each quantile lies, and their shares of its gradient.
struct Shares : QuantileVertex {
  /// The key of each segment's first element.
  InRows<unsigned> first_keys;
  InRows<unsigned> rows;
  InRows<float> grad;
  /// Both have two rows for each of `grad`.
  OutRows<unsigned> picked;
  OutRows<float> shares;

  void fields(FieldNamer name) const {
    quantile_fields(name), name("first_keys", first_keys), name("rows", rows), name("grad", grad);
    name("picked", picked), name("shares", shares);
  }

  void compute() const {
    for_each_quantile([&](Place at, Interval, ops::QuantileRanks ranks) {
      const std::size_t slot = 2 * at.quantile;
      for (std::size_t c = 0; c < grad[0].size(); ++c) {
        // The first NaN takes all.
        const bool has_nan = is_nan(value_of(first_keys[at.quantile / q.size()][c]));
        const double fraction = has_nan ? 0 : ranks.fraction;
        picked[slot][c] = rows[has_nan ? at.first : at.low][c];
        picked[slot + 1][c] = fraction == 0 ? kNone : rows[at.high][c];
        shares[slot][c] = grad[at.quantile][c] * static_cast<float>(1 - fraction);
        shares[slot + 1][c] = grad[at.quantile][c] * static_cast<float>(fraction);
      }
    });
  }
};

void describe_quantiles(CodeletSink& sink) {
  add_codelet<Picks>(sink, "isobatch::Picks");
  add_codelet<Interpolate>(sink, "isobatch::Interpolate");
  add_codelet<Shares>(sink, "isobatch::Shares");
}

/// Some segments of [segments, n, columns], as a matrix.
Tensor matrix_of(const Tensor& tensor, Interval segments) {
  return tensor.slice(segments).reshape({segments.size() * tensor.dim(1), tensor.dim(2)});
}

/// What the quantiles and their gradient share: the sort, and the places to read in it.
class Ranking {
 public:
  Ranking(const Builder& op, const Tensor& x, const Segments& segments,
          const ops::Quantiles& quantiles)
      : op_(&op), quantiles_(&quantiles) {
    op.check.values("x", x, {kAny, kAny});
    const DType dtype = x.elementType() == poplar::HALF ? DType::Float16 : DType::Float32;
    Builder::with_host_checks([&] { check_quantiles(ops::Check("quantile"), quantiles, dtype); });
    op.graph.addCodelets(describe_quantiles);
    sorted_ = sort_segments(op, op.as(poplar::FLOAT, x).transpose(), segments, Order::NanFirst);
    picks_ = spread(op.graph, poplar::UNSIGNED_INT, {segments.count, 1 + (2 * quantiles.q.size())},
                    {op.name, "picks"});
    by_segments("isobatch::Picks", picks_, 1,
                [&](Interval own) { return Fields{{"out", picks_.slice(own).flatten()}}; });
  }

  /// Each is [segments, picks, channels], with `kNone` for an empty segment.
  [[nodiscard]] Tensor keys() const { return read(sorted_.keys, picks_); }
  [[nodiscard]] Tensor first_keys() const { return read(sorted_.keys, picks_.slice(0, 1, 1)); }
  [[nodiscard]] Tensor rows() const { return read(sorted_.positions, picks_); }

  /// Adds a step of `QuantileVertex`, which moves that many words for each pick.
  void by_segments(const char* codelet, const Tensor& result, std::size_t words,
                   const std::function<Fields(Interval)>& fields_of) const {
    const auto all = static_cast<double>(words * picks_.dim(1));
    const auto all_fields = [&](Interval own) {
      Fields fields = fields_of(own);
      fields.insert(fields.end(), {{"ranges", sorted_.ranges.slice(own)},
                                   {"interpolation", quantiles_->interpolation}});
      return fields;
    };
    const Cost each{kCompareCycles * all, 4 * all};
    for (const auto vertex : op_->by_rows(codelet, result, picks_.dim(0), each, all_fields))
      op_->graph.setInitialValue(vertex["q"], quantiles_->q);
  }

 private:
  [[nodiscard]] Tensor read(const Tensor& lines, const Tensor& picks) const {
    return gather_rows(op_->graph, compacted(*op_, lines.transpose()), picks.flatten(), kStrict,
                       kNone, kMemoryProportion, op_->prog, op_->name)
        .reshape({picks.dim(0), picks.dim(1), lines.dim(0)});
  }

  const Builder* op_;
  const ops::Quantiles* quantiles_;
  SortedSegments sorted_;
  Tensor picks_;
};

}  // namespace

Tensor quantile(Graph& graph, const Tensor& x, const Segments& segments,
                const ops::Quantiles& quantiles, Sequence& prog, const DebugContext& name) {
  const Builder op("quantile", graph, prog, name);
  const Ranking ranking(op, x, segments, quantiles);
  const Tensor keys = ranking.keys();
  const Tensor result =
      spread(graph, poplar::FLOAT, {segments.count, quantiles.q.size(), x.dim(1)}, op.name);
  ranking.by_segments("isobatch::Interpolate", result, 2 * x.dim(1), [&](Interval own) {
    return Fields{{"keys", matrix_of(keys, own)},
                  {"out", matrix_of(result, own)},
                  {"fill", static_cast<float>(quantiles.fill_value)}};
  });
  return op.as(x.elementType(), result);
}

Tensor quantile_backward(Graph& graph, const Tensor& grad, const Tensor& x,
                         const Segments& segments, const ops::Quantiles& quantiles, Sequence& prog,
                         const DebugContext& name) {
  const Builder op("quantile_backward", graph, prog, name);
  const Ranking ranking(op, x, segments, quantiles);
  const std::size_t rows = x.dim(0);
  const std::size_t columns = x.dim(1);
  const std::size_t picks = 2 * quantiles.q.size();
  op.check.values("grad", grad, {segments.count, quantiles.q.size(), columns});
  const Tensor incoming = op.as(poplar::FLOAT, grad);
  const Tensor first_keys = ranking.first_keys();
  const Tensor ranked_rows = ranking.rows();
  const Tensor shares = spread(graph, poplar::FLOAT, {segments.count, picks, columns}, op.name);
  const Tensor picked = graph.clone(poplar::UNSIGNED_INT, shares, op.name);
  ranking.by_segments("isobatch::Shares", shares, 4 * columns, [&](Interval own) {
    return Fields{{"first_keys", matrix_of(first_keys, own)},
                  {"rows", matrix_of(ranked_rows, own)},
                  {"grad", matrix_of(incoming, own)},
                  {"picked", matrix_of(picked, own)},
                  {"shares", matrix_of(shares, own)}};
  });

  // Each row fetches its segment's picks, and keeps the shares of those that name it.
  const Tensor index = op.indices("index", segments.index, {rows}, segments.mask);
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
                                       by_row(picked, kNone), own, prog, op.name);
  const Tensor kept = popops::select(graph, by_row(shares, 0), zero, is_picked, prog, op.name);
  return popops::reduce(graph, kept, x.elementType(), {1}, popops::Operation::ADD, prog, op.name);
}

}  // namespace isobatch::device
