// Each tile sorts a block of some lines. A bitonic network then merges the blocks: in each of its
// steps two tiles exchange blocks, and the first keeps the lower half. All of its comparisons
// ascend, so a short or missing block acts as one that ends in the largest elements.
#include "sorting.hpp"

#include <ranges>
#include <span>

#include "isobatch/core/rounding.hpp"
#include "isobatch/device/sort.hpp"

namespace isobatch::device {
namespace {

/// The segment, the key and the position. A 64-bit key takes the first two.
using Record = std::array<unsigned, 3>;
constexpr std::size_t kWords = std::tuple_size_v<Record>;
// A step's sync, exchange set-up and vertex.
constexpr double kStepCycles = 2 * kVertexCycles;

template <typename Words>
auto records_in(Words& words) {
  using Element = std::remove_reference_t<decltype(*words.data())>;
  using Target = std::conditional_t<std::is_const_v<Element>, const Record, Record>;
  return std::span(reinterpret_cast<Target*>(words.data()), words.size() / kWords);
}

template <typename T>
struct SortBlock : poplar::SupervisorVertex {
  In<T> values;
  In<unsigned> segments;
  OutRows<unsigned> out;
  unsigned first = 0;
  Order order{};

  void fields(FieldNamer name) const {
    name("values", values), name("segments", segments), name("out", out);
    name("first", first), name("order", order);
  }

  [[nodiscard]] std::uint64_t ascending_key(T value) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_nan(value)) return order == Order::NanFirst ? 0 : UINT32_MAX;
      return key_of(value);
    } else {
      return static_cast<std::uint64_t>(value) - static_cast<std::uint64_t>(kLowest<T>);
    }
  }

  void compute() const {
    const T* value = values.data();
    for (const auto& line : out) {
      const std::span<Record> records = records_in(line);
      for (unsigned i = 0; i < records.size(); ++i) {
        const std::uint64_t key =
            ascending_key(*value++) ^ (order == Order::Descending ? ~0ULL : 0);
        const auto high = segments.empty() ? static_cast<unsigned>(key >> 32) : segments[i];
        records[i] = {high, static_cast<unsigned>(key), first + i};
      }
      std::ranges::sort(records);
    }
  }
};

/// Of its own block and the other, which may be empty, keeps the lowest or the highest records.
struct MergeBlocks : poplar::SupervisorVertex {
  InRows<unsigned> own;
  InRows<unsigned> other;
  OutRows<unsigned> out;
  bool keeps_lowest = false;

  void fields(FieldNamer name) const {
    name("own", own), name("other", other), name("out", out), name("keeps_lowest", keeps_lowest);
  }

  /// The result is as long as `a`, which therefore never runs out.
  static void merge(const auto& a, const auto& b, auto result, const auto& precedes) {
    auto [i, j] = std::pair(a.begin(), b.begin());
    for (Record& record : result) record = j != b.end() && precedes(*j, *i) ? *j++ : *i++;
  }

  void compute() const {
    using std::views::reverse;
    for (std::size_t line = 0; line < out.size(); ++line) {
      const auto a = records_in(own[line]);
      const auto b = other.empty() ? decltype(a)() : records_in(other[line]);
      if (keeps_lowest) {
        merge(a, b, records_in(out[line]), std::less());
      } else {
        merge(reverse(a), reverse(b), reverse(records_in(out[line])), std::greater());
      }
    }
  }
};

void describe_sorting(CodeletSink& sink) {
  const auto add_sort = [&]<typename T>(T) {
    add_codelet<SortBlock<T>>(sink, templateVertex("isobatch::SortBlock", kTypeOf<T>));
  };
  add_sort(float{}), add_sort(int{}), add_sort(std::int64_t{});
  add_codelet<MergeBlocks>(sink, "isobatch::MergeBlocks");
}

/// For each step of the network, the bits in which the numbers of two partners differ.
std::vector<std::size_t> partner_bits(std::size_t blocks) {
  std::vector<std::size_t> steps;
  for (std::size_t run = 1; run < blocks; run *= 2) {
    steps.push_back((2 * run) - 1);
    for (std::size_t distance = run / 2; distance > 0; distance /= 2) steps.push_back(distance);
  }
  return steps;
}

double sorting_cycles(const Cut& cut) {
  return kCompareCycles * cut.rows * cut.columns * std::log2(cut.rows + 2);
}

}  // namespace

Sorted sort_lines(const Builder& op, const Tensor& values, const Tensor& segments, Order order) {
  Graph& graph = op.graph;
  graph.addCodelets(describe_sorting);
  const std::size_t lines = values.dim(0);
  const std::size_t length = values.dim(1);
  const Grid grid(graph, values, {length, lines, 1}, {}, [&](const Cut& cut) {
    const auto blocks = divide_up(length, static_cast<std::size_t>(cut.rows));
    const double size = cut.rows * cut.columns;
    const double step = kStepCycles + ((kCompareCycles + kWords) * size);
    return Cost{sorting_cycles(cut) + (static_cast<double>(partner_bits(blocks).size()) * step),
                3 * sizeof(Record) * size};
  });
  const auto block = [](const Tensor& records, Interval rows, const Cell& cell) {
    return block_of(records, cell.columns, {rows.begin() * kWords, rows.end() * kWords});
  };
  const auto add_records = [&] {
    Tensor made =
        graph.addVariable(poplar::UNSIGNED_INT, {lines, length * kWords}, {op.name, "records"});
    for (const Cell& cell : grid.cells())
      graph.setTileMapping(block(made, cell.rows, cell), cell.tile);
    return made;
  };

  Tensor records = add_records();
  const Stage sort(graph, templateVertex("isobatch::SortBlock", values.elementType()), op.prog,
                   {op.name, "sort"});
  for (const Cell& cell : grid.cells()) {
    sort.add(cell.tile,
             {{"values", block_of(values, cell.columns, cell.rows).flatten()},
              {"segments", segments.valid() ? segments.slice(cell.rows) : nothing_like(records)},
              {"out", block(records, cell.rows, cell)},
              {"first", cell.rows.begin()},
              {"order", order}},
             vertex_cycles(sorting_cycles(grid.cut_of(cell))));
  }

  const std::size_t size = grid.cells().empty() ? 1 : grid.cells().front().rows.size();
  Tensor merged;
  for (const std::size_t bits : partner_bits(lines > 0 ? divide_up(length, size) : 0)) {
    if (!merged.valid()) merged = add_records();
    const Stage merge(graph, "isobatch::MergeBlocks", op.prog, {op.name, "merge"});
    for (const Cell& cell : grid.cells()) {
      const std::size_t begin = ((cell.rows.begin() / size) ^ bits) * size;
      const Tensor other = begin < length
                               ? block(records, {begin, std::min(begin + size, length)}, cell)
                               : records.slice(0, 0);
      merge.add(cell.tile,
                {{"own", block(records, cell.rows, cell)},
                 {"other", other},
                 {"out", block(merged, cell.rows, cell)},
                 {"keeps_lowest", cell.rows.begin() < begin}},
                vertex_cycles(kCompareCycles * static_cast<double>(cell.size())));
    }
    std::swap(records, merged);
  }
  const Tensor words = records.reshape({lines, length, kWords}).dimShuffle({2, 0, 1});
  return {words[0], words[1], words[2]};
}

SortedSegments sort_segments(const Builder& op, const Tensor& values, const Segments& segments,
                             Order order) {
  const std::size_t rows = values.dim(1);
  const Tensor index = op.indices("index", segments.index, {rows}, segments.mask);
  const Sorted sorted = sort_lines(op, values, index, order);
  std::vector<unsigned> ends;
  for (unsigned row = 0; row < rows; ++row) ends.insert(ends.end(), {row + 1, ~row});
  const Tensor own = spread(op.graph, poplar::UNSIGNED_INT, {rows, 2}, {op.name, "row ends"});
  op.graph.setInitialValue(own, poplar::ArrayRef<unsigned>(ends));
  const Tensor ranges =
      spread(op.graph, poplar::UNSIGNED_INT, {segments.count, 2}, {op.name, "ranges"});
  // Without a line, the ranges are not used, but the index is still checked.
  scatter_rows(op.graph, ranges, own, values.dim(0) > 0 ? compacted(op, sorted.segments[0]) : index,
               {.combine = Combine::Max, .rules = rules_of(segments)}, op.prog, op.name);
  return {sorted, ranges};
}

Tensor compacted(const Builder& op, const Tensor& view) {
  Tensor result = spread(op.graph, view.elementType(), view.shape(), op.name);
  op.prog.add(poplar::program::Copy(view, result, false, op.name));
  return result;
}

Tensor sort_order(Graph& graph, const Tensor& keys, bool descending, Sequence& prog,
                  const DebugContext& name) {
  const Builder op("sort_order", graph, prog, name);
  op.check.shape("keys", keys, {kAny, kAny});
  op.check.type("keys", keys.elementType(),
                {poplar::FLOAT, poplar::HALF, poplar::INT, poplar::LONGLONG});
  const Sorted sorted = sort_lines(op, op.as(wide(keys.elementType()), keys), {},
                                   descending ? Order::Descending : Order::Ascending);
  return compacted(op, sorted.positions).reinterpret(poplar::INT);
}

}  // namespace isobatch::device
