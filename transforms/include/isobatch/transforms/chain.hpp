#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "isobatch/core/table.hpp"
#include "isobatch/loaders/prefetcher.hpp"

namespace isobatch::transforms {

/// The graphs are sound, but a transform does not cover the dtype or shape of an attribute.
class UnsupportedError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// What an attribute has a row for.
enum class Level : std::uint8_t {
  Node,
  Edge,
  Other,
  Outdated,  ///< The nodes or edges as they were before a transform changed them.
  Opaque,    ///< It is only passed on. A transform that needs it throws `UnsupportedError`.
};

struct Attribute {
  std::string key;
  Column column;
  Level level = Level::Other;
};

/// Homogeneous graphs by column, under PyG's keys. Indices are local to their graph.
struct Graphs {
  /// Finds the level of each attribute that has `Other`, from its rows in all graphs.
  static Graphs of(Offsets nodes, std::vector<Attribute> attributes, std::string counted_by = {});

  /// The chosen graphs, without a copy of their values. They keep their ids.
  [[nodiscard]] Graphs take(std::span<const std::int64_t> graphs) const;
  [[nodiscard]] std::int64_t size() const { return nodes.num_graphs(); }
  [[nodiscard]] std::int64_t id(std::int64_t graph) const {
    return ids.empty() ? graph : ids[graph];
  }
  [[nodiscard]] const Column& operator[](std::string_view key) const;

  Offsets nodes;
  std::vector<Attribute> attributes;
  /// The key that `nodes` was derived from. Empty if the graphs state their number of nodes.
  std::string counted_by;
  /// The numbers that name the graphs in errors and decide their draws; by default, positions.
  std::vector<std::int64_t> ids;
};

class Editor;

/// One step of a chain. The functions of `transforms.hpp` make them.
struct Transform {
  std::string name;
  std::function<void(Editor&)> apply;
  bool is_random = false;
  /// Whether it derives edges from positions.
  bool searches = false;
  /// Whether the sizes of its result depend on values, and not only on sizes.
  bool sizes_need_values = false;
  /// If not, the sizes that it states without values are only a guess.
  bool has_bound = true;
};

/// Transforms that run in turn on many graphs at once. A graph's result depends only on its own
/// values, its id and the seed. The input is never written to. Thread-safe, and cheap to copy.
class Chain {
 public:
  explicit Chain(std::vector<Transform> steps);

  /// Throws `InvalidGraphError`, which names the graph and the transform, and `UnsupportedError`.
  [[nodiscard]] Graphs apply(Graphs graphs, std::uint64_t seed) const;

  /// The keys, types and sizes of the result; its columns must not be read. Sizes that depend on
  /// values are upper bounds, unless `exact` is set and no random draw can change them.
  /// With `exact`, it throws `UnsupportedError` where there is neither a size nor a bound.
  [[nodiscard]] Graphs measure(const Graphs& graphs, bool exact) const;

  [[nodiscard]] bool is_random() const;

 private:
  /// Only the first `computed` steps compute values.
  [[nodiscard]] Graphs run(Graphs graphs, std::uint64_t seed, std::size_t computed) const;
  [[nodiscard]] std::size_t steps_that_decide_sizes() const;

  std::vector<Transform> steps_;
  std::shared_ptr<BufferPool> pool_;
};

/// Graphs that are transformed as their batch is collated. Thread-safe.
struct TransformedTable {
  static constexpr int kNodes = -1;
  static constexpr int kOneRow = -2;

  /// The chosen graphs, transformed.
  [[nodiscard]] GraphTable take(std::span<const std::int64_t> graphs) const;
  /// As the functions of `Collator`, which must have `schema`.
  [[nodiscard]] Batch collate(const Collator& collator, std::span<const std::int64_t> graphs) const;
  [[nodiscard]] Batch collate_step(const Collator& collator, const Plan& plan, std::int64_t step,
                                   std::int64_t joined) const;
  /// How many steps a `Prefetcher` should make ahead.
  [[nodiscard]] std::int64_t default_depth(const Plan& plan, std::int64_t joined) const;

  Graphs stored;
  Chain chain;
  std::uint64_t seed = 0;
  std::shared_ptr<const Schema> schema;
  /// For each field of the schema, its position among the attributes of the chain's result.
  std::vector<int> fields;
  /// For each dimension, the position of an attribute of that length, `kNodes` or `kOneRow`.
  std::vector<int> dimensions;
};

}  // namespace isobatch::transforms
