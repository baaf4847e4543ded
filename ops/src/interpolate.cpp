#include "isobatch/ops/interpolate.hpp"

#include <algorithm>
#include <limits>

#include "rows.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr double kLeastSquaredDistance = 1e-16;
// Its inverse is still an ordinary number.
constexpr double kMostSquaredDistance = 1e300;

void check_stencil(const Check& check, const ArrayView& x, const Stencil& stencil) {
  check.values("x", x, {kAny, kAny});
  check.values("pos_x", stencil.points, {x.shape[0], kAny});
  check.values("pos_y", stencil.queries, {kAny, stencil.points.shape[1]});
  check.indices("neighbors", stencil.neighbors, {stencil.queries.shape[0], kAny});
  check.flags("mask", stencil.mask, stencil.neighbors.shape);
  check.fits({stencil.queries.shape[0], x.shape[1]}, x.dtype);
}

/// The slots that count, as edges whose weights sum to 1 for each query.
template <typename T>
class WeightedEdges {
 public:
  WeightedEdges(const Check& check, const Stencil& stencil)
      : queries_(stencil.queries.shape[0]),
        offsets_(queries_ + 1),
        source_(volume(stencil.mask.shape) + 1),
        weight_(volume(stencil.mask.shape)) {
    const RawInput mask(stencil.mask, DType::Bool);
    const auto* const counts = static_cast<const std::uint8_t*>(mask.bytes());
    const Input<std::int64_t> neighbors(stencil.neighbors);
    const std::int64_t k = stencil.mask.shape[1];
    std::int64_t edges = offsets_[0] = 0;
    for (std::int64_t query = 0; query < queries_; ++query) {
      for (std::int64_t slot = query * k; slot < (query + 1) * k; ++slot) {
        source_[edges] = neighbors[slot];
        edges += counts[slot] != 0 ? 1 : 0;
      }
      offsets_[query + 1] = edges;
    }
    check_range(check, "neighbors", source_.data(), edges, stencil.points.shape[0]);
    const bool is_wide = stencil.queries.dtype == DType::Float64;
    with_precision(is_wide ? DType::Float64 : stencil.points.dtype,
                   [&]<typename P>(P) { weigh<P>(stencil); });
  }

  [[nodiscard]] std::int64_t count() const { return offsets_[queries_]; }
  [[nodiscard]] const std::int64_t* source() const { return source_.data(); }
  [[nodiscard]] const T* weight() const { return weight_.data(); }
  [[nodiscard]] Partition by_query(const Check& check) const {
    return {check, Segments::by_ptr({offsets_.data(), DType::Int64, {queries_ + 1}}), count()};
  }

 private:
  template <typename P>
  void weigh(const Stencil& stencil) {
    const Input<P> points(stencil.points);
    const Input<P> queries(stencil.queries);
    const std::int64_t dimensions = stencil.points.shape[1];
    const Scratch<double> inverses(count());
    for_each_segment_range(offsets_.data(), queries_, dimensions, [&](auto begin, auto end) {
      for (std::int64_t query = begin; query < end; ++query) {
        double total = 0;
        for (std::int64_t e = offsets_[query]; e < offsets_[query + 1]; ++e) {
          double squares = 0;
          for (std::int64_t d = 0; d < dimensions; ++d) {
            const double own = queries[(query * dimensions) + d];
            const double difference = own - points[(source_[e] * dimensions) + d];
            squares += difference * difference;
          }
          inverses[e] = 1 / std::clamp(squares, kLeastSquaredDistance, kMostSquaredDistance);
          total += inverses[e];
        }
        for (std::int64_t e = offsets_[query]; e < offsets_[query + 1]; ++e) {
          weight_[e] = static_cast<T>(inverses[e] / total);
        }
      }
    });
  }

  std::int64_t queries_;
  Scratch<std::int64_t> offsets_;
  Scratch<std::int64_t> source_;
  Scratch<T> weight_;
};

}  // namespace

Array interpolate(const ArrayView& x, const Stencil& stencil) {
  const Check check("knn_interpolate");
  check_stencil(check, x, stencil);
  return with_precision(x.dtype, [&]<typename T>(T) {
    const WeightedEdges<T> edges(check, stencil);
    Partition by_query = edges.by_query(check);
    Output<T> out({by_query.count(), x.shape[1]});
    reduce_rows<T>({Input<T>(x).data(), x.shape[1], edges.source(), edges.weight()}, by_query,
                   Reduction::Sum, out.data());
    return out.finish(x.dtype);
  });
}

Array interpolate_backward(const ArrayView& grad, const ArrayView& x, const Stencil& stencil) {
  const Check check("knn_interpolate_backward");
  check_stencil(check, x, stencil);
  check.values("grad", grad, {stencil.queries.shape[0], x.shape[1]});
  return with_precision(x.dtype, [&]<typename T>(T) {
    const WeightedEdges<T> edges(check, stencil);
    Partition by_query = edges.by_query(check);
    const ArrayView source(edges.source(), DType::Int64, {edges.count()});
    Partition by_source(check, Segments::by_index(source, x.shape[0]), edges.count());
    Output<T> out(x.shape);
    reduce_rows<T>({Input<T>(grad).data(), x.shape[1], by_query.index(), edges.weight()}, by_source,
                   Reduction::Sum, out.data());
    return out.finish(x.dtype);
  });
}

}  // namespace isobatch::ops
