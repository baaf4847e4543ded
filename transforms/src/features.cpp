#include <array>
#include <limits>
#include <numeric>

#include "editor.hpp"
#include "isobatch/transforms/transforms.hpp"

namespace isobatch::transforms {
namespace {

/// How many edges have each node at this `end`.
void count_degrees(const Indices& edges, std::int64_t end, std::int64_t num_nodes,
                   std::vector<std::int64_t>& degrees) {
  degrees.assign(num_nodes, 0);
  for (std::int64_t edge = 0; edge < edges.size(); ++edge) ++degrees[edges(end, edge)];
}

/// NaN if there is one.
template <typename T>
T smallest(std::span<const T> values) {
  // Several running minima, so that no comparison waits for the one before.
  constexpr std::size_t kLanes = 8;
  std::array<T, kLanes> lanes{};
  lanes.fill(std::numeric_limits<T>::infinity());
  std::size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
    for (std::size_t k = 0; k < kLanes; ++k) lanes[k] = std::min(lanes[k], values[i + k]);
  }
  for (; i < values.size(); ++i) lanes[0] = std::min(lanes[0], values[i]);
  int has_nan = 0;
  for (const T value : values) has_nan |= static_cast<int>(std::isnan(value));
  return has_nan != 0 ? std::numeric_limits<T>::quiet_NaN() : std::ranges::min(lanes);
}

template <typename T>
void normalize_rows(const View<T>& in, const Out<T>& out) {
  const std::int64_t width = out.row_stride;
  copy_rows(in.piece, 0, in.rows, width * std::int64_t{sizeof(T)},
            reinterpret_cast<std::byte*>(out.data));
  const T low = smallest<T>(out.values());
  for (T& value : out.values()) value -= low;
  for (std::int64_t row = 0; row < out.rows; ++row) {
    const std::span values(out[row], width);
    const auto sum = static_cast<T>(std::accumulate(values.begin(), values.end(), 0.0));
    for (T& value : values) value /= std::max(sum, T{1});
  }
}

/// The chance that a walk is back at its start after each step, for several starts at once.
class RandomWalks {
 public:
  void prepare(const Indices& edges, std::int64_t num_nodes, const View<float>* weights) {
    // PyG counts parallel edges once up to this size, where it uses a dense matrix.
    constexpr std::int64_t kDenseNodes = 2000;
    sorted_.sort(edges, num_nodes, false);
    targets_.clear();
    nodes_.resize(num_nodes);
    for (std::int64_t node = 0; node < num_nodes; ++node) {
      float degree = 0;
      std::int64_t previous = -1;
      for (const auto [target, edge] : sorted_.from(node)) {
        degree += weights != nullptr ? *(*weights)[edge] : 1;
        if (target != previous || num_nodes > kDenseNodes) targets_.push_back(target);
        previous = target;
      }
      nodes_[node] = {std::ssize(targets_), 1 / std::max(degree, 1.0F)};
    }
  }

  void write(const Out<float>& out) {
    next_.resize(out.rows);
    for (std::int64_t first = 0; first < out.rows; first += kStarts) {
      const std::int64_t count = std::min(kStarts, out.rows - first);
      now_.assign(out.rows, {});
      for (std::int64_t i = 0; i < count; ++i) now_[first + i][i / 4][i % 4] = 1;
      for (std::int64_t step = 0; step < out.row_stride; ++step) {
        advance();
        for (std::int64_t i = 0; i < count; ++i)
          out[first + i][step] = now_[first + i][i / 4][i % 4];
      }
    }
  }

 private:
  static constexpr std::int64_t kStarts = 32;
  // Left to itself, GCC adds half of them one by one.
  using Four = float __attribute__((vector_size(16)));
  using Chances = std::array<Four, kStarts / 4>;
  struct Node {
    /// Of its entries in `targets_`.
    std::int64_t end;
    float chance;
  };

  void advance() {
    std::int64_t entry = 0;
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      const auto [end, chance] = nodes_[node];
      Chances sum{};
      for (; entry < end; ++entry) {
        const Chances& other = now_[targets_[entry]];
#pragma GCC unroll 8
        for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += other[i];
      }
#pragma GCC unroll 8
      for (std::size_t i = 0; i < sum.size(); ++i) next_[node][i] = sum[i] * chance;
    }
    now_.swap(next_);
  }

  SortedEdges sorted_;
  std::vector<std::int64_t> targets_;
  std::vector<Node> nodes_;
  std::vector<Chances> now_;
  std::vector<Chances> next_;
};

}  // namespace

Transform normalize_features(std::vector<std::string> keys) {
  const auto apply = [keys = std::move(keys)](Editor& editor) {
    for (const std::string& key : keys) {
      Attribute* attribute = editor.find(key);
      if (attribute == nullptr) continue;
      const Column in = editor.floats(key);
      attribute->column = visit_floats(in, [&]<typename T>(T) {
        return editor.make<T>(in.type(), in.offsets(), [&](std::int64_t graph, Out<T> out) {
          normalize_rows(View<T>(in, graph), out);
        });
      });
    }
  };
  return {"NormalizeFeatures", apply};
}

Transform constant(double value, bool cat) {
  const auto apply = [=](Editor& editor) {
    const ValueType type{DType::Float32, {}, {1}};
    editor.append("x", editor.filled("x", type, editor.graphs.nodes, {&value, 1}), cat);
  };
  return {"Constant", apply};
}

Transform one_hot_degree(std::int64_t max_degree, bool in_degree, bool cat) {
  require_at_least("OneHotDegree", "max_degree", max_degree, 0);
  const auto apply = [=](Editor& editor) {
    const Column edges = editor.indices("edge_index");
    std::vector<std::int64_t> degrees;
    const auto write = [&](std::int64_t graph, Out<float> out) {
      count_degrees({editor, edges, graph, out.rows}, in_degree ? 1 : 0, out.rows, degrees);
      std::ranges::fill(out.values(), 0.0F);
      for (std::int64_t node = 0; node < out.rows; ++node) {
        if (degrees[node] > max_degree) {
          editor.invalid(graph, "has max_degree=", max_degree, ", but node ", node,
                         " has the degree ", degrees[node]);
        }
        out[node][degrees[node]] = 1;
      }
    };
    editor.append("x", editor.matrix<float>(editor.graphs.nodes, max_degree + 1, write), cat);
  };
  return {"OneHotDegree", apply};
}

Transform target_indegree(bool norm, MaxValue max_value, bool cat) {
  const auto apply = [=](Editor& editor) {
    const Column edges = editor.indices("edge_index");
    std::vector<std::int64_t> degrees;
    const auto write = [&](std::int64_t graph, Out<float> out) {
      if (out.rows == 0) return;
      const std::int64_t num_nodes = editor.graphs.nodes.size(graph);
      const Indices ends(editor, edges, graph, num_nodes);
      count_degrees(ends, 1, num_nodes, degrees);
      const auto largest = static_cast<double>(std::ranges::max(degrees));
      const auto divisor = static_cast<float>(norm ? max_value.value_or(largest) : 1);
      for (std::int64_t edge = 0; edge < out.rows; ++edge) {
        *out[edge] = static_cast<float>(degrees[ends(1, edge)]) / divisor;
      }
    };
    editor.append("edge_attr", editor.matrix<float>(edges.offsets(), 1, write), cat);
  };
  return {"TargetIndegree", apply};
}

Transform add_random_walk_pe(std::int64_t walk_length, std::optional<std::string> key) {
  require_at_least("AddRandomWalkPE", "walk_length", walk_length, 1);
  const auto apply = [walk_length, key = std::move(key)](Editor& editor) {
    const Column edges = editor.indices("edge_index");
    std::optional<Column> weights;
    if (editor.find("edge_weight") != nullptr) {
      weights = editor.convert("edge_weight", editor.need("edge_weight"), DType::Float32);
      if (weights->type() != ValueType{DType::Float32}) editor.unsupported("edge_weight");
      editor.check_rows("edge_weight", edges.offsets(), "edges");
    }
    RandomWalks walks;
    const auto write = [&](std::int64_t graph, Out<float> out) {
      std::optional<View<float>> own;
      if (weights) own.emplace(*weights, graph);
      walks.prepare({editor, edges, graph, out.rows}, out.rows, own ? &*own : nullptr);
      walks.write(out);
    };
    const Column encoding = editor.matrix<float>(editor.graphs.nodes, walk_length, write);
    if (key) {
      editor.set(*key, encoding, Level::Node);
    } else {
      editor.append("x", encoding, true);
    }
  };
  return {"AddRandomWalkPE", apply};
}

}  // namespace isobatch::transforms
