#include "view.hpp"

#include <algorithm>
#include <optional>

#include "values.hpp"

namespace poplar::detail {
namespace {

constexpr std::size_t kMostBlocks = std::size_t{1} << 24;
// Sources that are nested more deeply are flattened, which bounds all recursion over them.
constexpr unsigned kMostDepth = 64;

/// A view as intervals of `length` consecutive elements of its source. `axes` places the intervals,
/// fastest first, and is never empty.
struct Layout {
  std::shared_ptr<const Source> source;
  std::size_t offset = 0;
  std::size_t length = 1;
  std::vector<Axis> axes;
};

}  // namespace

struct Source {
  /// Only if there are no parts.
  std::uint32_t variable = 0;
  bool is_constant = false;
  /// The source is rows, and each part has a share of every row, from `starts[part]` on.
  std::vector<Layout> parts;
  std::vector<std::size_t> starts{0};
  unsigned depth = 0;
};

namespace {

/// Fastest first, without axes of size 1, and with those joined that continue each other.
std::vector<Axis> merged_axes(const View& view) {
  std::vector<Axis> axes;
  for (std::size_t d = view.axes.size(); d-- > 0;) {
    const Axis& axis = view.axes[d];
    if (axis.size == 1) continue;
    if (!axes.empty() && axis.stride == axes.back().size * axes.back().stride) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

Layout layout_of(const View& view) {
  Layout layout{view.source, view.offset, 1, merged_axes(view)};
  if (!layout.axes.empty() && layout.axes.front().stride == 1) {
    layout.length = layout.axes.front().size;
    layout.axes.erase(layout.axes.begin());
  }
  if (layout.axes.empty()) layout.axes.push_back({1, 0});
  return layout;
}

std::vector<Axis> row_major(std::span<const std::size_t> shape) {
  std::vector<Axis> axes(shape.size());
  std::size_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0; stride *= shape[d]) axes[d] = {shape[d], stride};
  return axes;
}

/// Turns layouts into as few blocks as one pass can.
class Resolver {
 public:
  /// If `sources` is given, it gets each variable's source.
  using Sources = std::unordered_map<std::uint32_t, std::shared_ptr<const Source>>;
  explicit Resolver(Blocks& out, Sources* sources = nullptr)
      : out_(out), first_(out.size()), sources_(sources) {}

  bool resolve(const Layout& layout, std::size_t size) {
    add(layout, 0, size);
    flush();
    return has_constants_;
  }

 private:
  // NOLINTBEGIN(misc-no-recursion): at most `kMostDepth` deep.
  void add(const Layout& layout, std::size_t begin, std::size_t end) {
    const Axis& inner = layout.axes.front();
    while (begin < end) {
      const std::size_t interval = begin / layout.length;
      const std::size_t skipped = begin % layout.length;
      std::size_t address = layout.offset + skipped;
      std::size_t rest = interval;
      for (const Axis& axis : layout.axes) {
        address += (rest % axis.size) * axis.stride;
        rest /= axis.size;
      }
      const std::size_t length = std::min(layout.length - skipped, end - begin);
      const std::size_t count =
          length < layout.length
              ? 1
              : std::min(inner.size - (interval % inner.size), (end - begin) / length);
      if (layout.source->parts.empty()) {
        add_block(layout.source, address, length, count, inner.stride);
      } else {
        for (std::size_t i = 0; i < count; ++i) {
          add_joined(*layout.source, address + (i * inner.stride), length);
        }
      }
      begin += count * length;
    }
  }

  void add_joined(const Source& source, std::size_t begin, std::size_t size) {
    if (source.parts.size() == 1) {
      add(source.parts.front(), begin, begin + size);
      return;
    }
    for (const std::size_t end = begin + size; begin < end;) {
      const std::size_t column = begin % source.starts.back();
      const auto next = std::ranges::upper_bound(source.starts, column);
      const std::size_t length = std::min(*next - column, end - begin);
      const std::size_t start =
          (begin / source.starts.back() * (*next - next[-1])) + (column - next[-1]);
      add(source.parts[next - source.starts.begin() - 1], start, start + length);
      begin += length;
    }
  }
  // NOLINTEND(misc-no-recursion)

  void add_block(const std::shared_ptr<const Source>& source, std::size_t offset,
                 std::size_t length, std::size_t count, std::size_t stride) {
    has_constants_ = has_constants_ || source->is_constant;
    if (sources_ != nullptr) sources_->try_emplace(source->variable, source);
    if (count == 1 && open_ && open_->count == 1 && open_->variable == source->variable &&
        open_->end() == offset) {
      open_->length += length;
      return;
    }
    flush();
    open_ = {source->variable, static_cast<std::uint32_t>(offset),
             static_cast<std::uint32_t>(length), static_cast<std::uint32_t>(count),
             static_cast<std::uint32_t>(count == 1 ? 0 : stride)};
  }

  static bool extend(Block& last, const Block& next) {
    if (last.variable != next.variable || last.length != next.length || next.offset < last.offset) {
      return false;
    }
    const std::uint32_t stride = last.count == 1 ? next.offset - last.offset : last.stride;
    if (next.offset != last.offset + (std::size_t{last.count} * stride)) return false;
    if (next.count > 1 && next.stride != stride) return false;
    last.count += next.count;
    last.stride = stride;
    return true;
  }

  void flush() {
    if (!open_) return;
    if (out_.size() == first_ || !extend(out_.back(), *open_)) out_.push_back(*open_);
    open_.reset();
    if (out_.size() - first_ > kMostBlocks) {
      out_.resize(first_);
      fail<index_error>("a view is scattered over more than 2^24 regions: copy it in parts");
    }
  }

  Blocks& out_;
  std::size_t first_;
  Sources* sources_;
  /// The last block, while it may still grow longer.
  std::optional<Block> open_;
  bool has_constants_ = false;
};

void add_part(Source& source, Layout part, std::size_t share) {
  source.depth = std::max(source.depth, part.source->depth + 1);
  source.parts.push_back(std::move(part));
  source.starts.push_back(source.starts.back() + share);
}

/// The same elements, with only variables as parts.
std::shared_ptr<const Source> flattened(std::shared_ptr<const Source> source, std::size_t size) {
  Blocks blocks;
  Resolver::Sources variables;
  Resolver(blocks, &variables).resolve({std::move(source), 0, size, {{1, 0}}}, size);
  const auto flat = std::make_shared<Source>();
  for (const Block& block : blocks) {
    add_part(*flat,
             {variables[block.variable], block.offset, block.length, {{block.count, block.stride}}},
             block.size());
  }
  return flat;
}

/// A row-major view of `rows` rows, each with its share of every part.
View interleaved(std::span<const View* const> parts, std::size_t rows,
                 std::span<const std::size_t> shape) {
  const std::size_t size = checked_volume(shape);
  const auto source = std::make_shared<Source>();
  for (const View* part : parts) {
    if (part->size() > 0) add_part(*source, layout_of(*part), part->size() / rows);
  }
  return {source->depth > kMostDepth ? flattened(source, size) : source, parts[0]->graph,
          parts[0]->type, 0, row_major(shape)};
}

}  // namespace

std::size_t View::size() const {
  std::size_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

std::vector<std::size_t> View::shape() const {
  std::vector<std::size_t> extents(axes.size());
  std::ranges::transform(axes, extents.begin(), &Axis::size);
  return extents;
}

std::size_t checked_volume(std::span<const std::size_t> shape) {
  std::size_t volume = 1;
  // Extents of 0 are left out, so that no view of an empty tensor can overflow either.
  for (const std::size_t extent : shape) {
    if (extent > kMostElements / volume) {
      fail<index_error>("the shape ", shape_text(shape), " is over the limit of 2^32 - 1 elements");
    }
    volume *= std::max<std::size_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : volume;
}

View view_of_variable(std::uint32_t graph, std::uint32_t variable, bool is_constant, Type type,
                      std::span<const std::size_t> shape) {
  const auto source = std::make_shared<Source>();
  source->variable = variable;
  source->is_constant = is_constant;
  return {source, graph, type, 0, row_major(shape)};
}

View reshaped(const View& view, std::span<const std::size_t> shape) {
  View result{view.source, view.graph, view.type, view.offset, row_major(shape)};
  if (view.size() == 0) return result;
  // Strides can express the new shape if each of its axes lies within one merged axis.
  std::vector<Axis> unused = merged_axes(view);
  auto from = unused.begin();
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    if (from->size % shape[d] != 0) {
      const View* const whole = &view;
      return interleaved({&whole, 1}, 1, shape);
    }
    result.axes[d].stride = from->stride;
    *from = {from->size / shape[d], from->stride * shape[d]};
    if (from->size == 1) ++from;
  }
  return result;
}

View joined(std::span<const View* const> parts, unsigned dimension) {
  if (parts.size() == 1) return *parts[0];
  std::vector<std::size_t> shape = parts[0]->shape();
  for (const View* part : parts.subspan(1)) shape[dimension] += part->axes[dimension].size;
  return interleaved(parts, checked_volume(std::span(shape).first(dimension)), shape);
}

bool append_blocks(const View& view, Blocks& out) {
  return view.size() > 0 && Resolver(out).resolve(layout_of(view), view.size());
}

Blocks blocks_of(const View& view) {
  Blocks blocks;
  append_blocks(view, blocks);
  return blocks;
}

}  // namespace poplar::detail
