#include "spline_terms.hpp"

#include <algorithm>
#include <numeric>

#include "partition.hpp"
#include "tasks.hpp"

namespace isobatch::ops {

template <typename T>
std::vector<std::int64_t> TermSource<T>::blocks() const {
  const std::int64_t grain = std::clamp<std::int64_t>(96 * control_points, 4096, 1 << 18);
  return cut_by_cost(edges.count, grain, [&](std::int64_t target) {
    return (first_edge(target) * basis_size) + target;
  });
}

template <typename T>
TermBlock<T>::TermBlock(const TermSource<T>& shared, std::int64_t begin, std::int64_t end) {
  const TermSource<T> terms = shared;  // The stores below cannot alias a local copy.
  const std::int64_t size = terms.basis_size;
  const std::int64_t points = terms.control_points;
  const std::int64_t count = (terms.first_edge(end) - terms.first_edge(begin)) * size;
  source = Scratch<std::int64_t>(count);
  basis = Scratch<T>(count);
  position = Scratch<std::int64_t>(count);
  group_offsets = Scratch<std::int64_t>(count + 1);
  group_target = Scratch<std::int64_t>(count);
  point_offsets = Scratch<std::int64_t>(points + 1);

  const Scratch<std::int64_t> next(points + 1);
  std::fill_n(next.data(), points + 1, 0);
  for (std::int64_t p = terms.first_edge(begin), stop = terms.first_edge(end); p < stop; ++p) {
    const std::int64_t* index = terms.weight_index + (member_at(terms.edges, p) * size);
    for (std::int64_t s = 0; s < size; ++s) ++next[index[s] + 1];
  }
  std::partial_sum(next.data(), next.data() + points + 1, next.data());

  // `group_target` first holds each term's target, and is then thinned out in place.
  for (std::int64_t target = begin; target < end; ++target) {
    for (std::int64_t p = terms.first_edge(target), stop = terms.first_edge(target + 1); p < stop;
         ++p) {
      const std::int64_t e = member_at(terms.edges, p);
      const std::int64_t from = terms.source != nullptr ? terms.source[e] : e;
      for (std::int64_t at = e * size; at < (e + 1) * size; ++at) {
        const std::int64_t term = next[terms.weight_index[at]]++;
        source[term] = from;
        basis[term] = terms.basis[at];
        position[term] = at;
        group_target[term] = target;
      }
    }
  }
  std::int64_t groups = 0;
  for (std::int64_t point = 0, term = 0; point < points; ++point) {
    point_offsets[point] = groups;
    for (std::int64_t previous = -1, stop = next[point]; term < stop; ++term) {
      const std::int64_t target = group_target[term];
      group_offsets[groups] = term;
      group_target[groups] = target;
      groups += target != previous ? 1 : 0;
      previous = target;
    }
  }
  point_offsets[points] = groups;
  group_offsets[groups] = count;
}

template struct TermSource<float>;
template struct TermSource<double>;
template struct TermBlock<float>;
template struct TermBlock<double>;

}  // namespace isobatch::ops
