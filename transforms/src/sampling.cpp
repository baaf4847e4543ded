#include <array>
#include <numeric>

#include "editor.hpp"
#include "isobatch/transforms/transforms.hpp"

namespace isobatch::transforms {
namespace {

/// A triangle, as a corner and the two sides that leave it.
struct Triangle {
  using Vector = std::array<double, 3>;

  template <typename T>
  Triangle(const View<T>& pos, const Indices& faces, std::int64_t face) {
    const std::array corners{pos[faces(0, face)], pos[faces(1, face)], pos[faces(2, face)]};
    for (std::size_t i = 0; i < 3; ++i) {
      corner[i] = corners[0][i];
      a[i] = corners[1][i] - corner[i];
      b[i] = corners[2][i] - corner[i];
    }
  }

  [[nodiscard]] Vector normal() const {
    return {(a[1] * b[2]) - (a[2] * b[1]), (a[2] * b[0]) - (a[0] * b[2]),
            (a[0] * b[1]) - (a[1] * b[0])};
  }
  [[nodiscard]] double twice_area() const {
    const auto [x, y, z] = normal();
    return std::sqrt((x * x) + (y * y) + (z * z));
  }

  Vector corner{};
  Vector a{};
  Vector b{};
};

/// Draws faces in proportion to their areas.
class FacePicker {
 public:
  /// False if there is no area to draw from.
  template <typename T>
  bool prepare(const View<T>& pos, const Indices& faces) {
    ends_.resize(faces.size());
    double total = 0;
    for (std::int64_t face = 0; face < faces.size(); ++face) {
      ends_[face] = total += Triangle(pos, faces, face).twice_area();
    }
    return total > 0 && std::isfinite(total);
  }

  /// All searches halve their range in step, so that none waits for its own last load.
  void draw(Random& random, std::span<std::int64_t> faces) {
    targets_.resize(faces.size());
    for (double& target : targets_) target = random.fraction() * ends_.back();
    std::ranges::fill(faces, 0);
    for (std::int64_t left = std::ssize(ends_); left > 1; left -= left / 2) {
      const std::int64_t half = left / 2;
      for (std::size_t i = 0; i < faces.size(); ++i) {
        faces[i] += half * static_cast<std::int64_t>(ends_[faces[i] + half - 1] <= targets_[i]);
      }
    }
  }

 private:
  std::vector<double> ends_;
  std::vector<double> targets_;
};

template <typename T>
void sample_surface(Editor& editor, std::int64_t num, bool include_normals) {
  const Column pos = editor.floats("pos");
  const Column face = editor.indices("face");
  if (face.type().planes() != 3) {
    editor.invalid(0, "needs triangles, but 'face' has ", face.type().planes(), " rows");
  }
  const Offsets rows = Offsets::uniform(editor.graphs.size(), num);
  std::vector<std::int64_t> chosen(editor.sizes_only ? 0 : rows.total());
  FacePicker picker;
  const Column points = editor.matrix<T>(rows, 3, [&](std::int64_t graph, Out<T> out) {
    const View<T> corners(pos, graph);
    const Indices faces(editor, face, graph, corners.rows);
    if (!picker.prepare(corners, faces)) {
      editor.invalid(graph, "needs faces whose total area is finite and above zero");
    }
    Random random = editor.random(graph);
    picker.draw(random, std::span(chosen).subspan(graph * num, num));
    for (std::int64_t row = 0; row < num; ++row) {
      const Triangle triangle(corners, faces, chosen[(graph * num) + row]);
      // The gaps between two sorted draws are uniform over the triangle.
      const double first = random.fraction();
      const double second = random.fraction();
      const double u = std::min(first, second);
      const double v = std::abs(first - second);
      for (std::size_t i = 0; i < 3; ++i) {
        out[row][i] =
            static_cast<T>(triangle.corner[i] + (u * triangle.a[i]) + (v * triangle.b[i]));
      }
    }
  });
  const auto write_normals = [&](std::int64_t graph, Out<T> out) {
    const View<T> corners(pos, graph);
    const Indices faces(editor, face, graph, corners.rows);
    for (std::int64_t row = 0; row < num; ++row) {
      const Triangle triangle(corners, faces, chosen[(graph * num) + row]);
      std::ranges::transform(
          triangle.normal(), out[row],
          [length = triangle.twice_area()](double x) { return static_cast<T>(x / length); });
    }
  };
  editor.outdate(Level::Node);
  editor.graphs.nodes = rows;
  editor.set("pos", points, Level::Node);
  if (include_normals) editor.set("normal", editor.matrix<T>(rows, 3, write_normals), Level::Node);
}

/// Without `replace`, no node is drawn again until all have been.
void draw_nodes(Random random, std::int64_t num_nodes, bool replace, std::span<std::int64_t> out) {
  std::vector<std::int64_t> urn(replace ? 0 : num_nodes);
  std::iota(urn.begin(), urn.end(), 0);
  for (std::int64_t i = 0; i < std::ssize(out); ++i) {
    if (replace) {
      out[i] = random.below(num_nodes);
    } else {
      const std::int64_t drawn = i % num_nodes;
      std::swap(urn[drawn], urn[drawn + random.below(num_nodes - drawn)]);
      out[i] = urn[drawn];
    }
  }
}

Column gathered(const Editor& editor, const Column& column, const Column& chosen) {
  const auto write = [&](std::int64_t graph, Out<std::byte> out) {
    const View<std::byte> in(column, graph);
    const View<std::int64_t> rows(chosen, graph);
    for (std::int64_t i = 0; i < out.rows; ++i) std::copy_n(in[*rows[i]], out.row_stride, out[i]);
  };
  return editor.make<std::byte>(column.type(), chosen.offsets(), write);
}

}  // namespace

Transform sample_points(std::int64_t num, bool remove_faces, bool include_normals) {
  require_at_least("SamplePoints", "num", num, 1);
  const auto apply = [=](Editor& editor) {
    editor.require_dimensions(3);
    visit_floats(editor.floats("pos"),
                 [&]<typename T>(T) { sample_surface<T>(editor, num, include_normals); });
    // Otherwise PyG would go on counting the vertices.
    const std::string& counted_by = editor.graphs.counted_by;
    if (counted_by != "pos") editor.unsupported(counted_by.empty() ? "num_nodes" : counted_by);
    if (remove_faces) editor.remove("face");
  };
  return {.name = "SamplePoints", .apply = apply, .is_random = true};
}

Transform fixed_points(std::int64_t num, bool replace, bool allow_duplicates) {
  require_at_least("FixedPoints", "num", num, 1);
  const auto apply = [=](Editor& editor) {
    const Offsets nodes = editor.graphs.nodes;
    const std::string& counted_by = editor.graphs.counted_by;
    if (counted_by == "edge_index" || counted_by == "face") editor.unsupported(counted_by);
    editor.require_up_to_date(false);
    const Offsets rows = editor.sizes([&](std::int64_t graph) {
      return replace || allow_duplicates ? num : std::min(num, nodes.size(graph));
    });
    const auto draw = [&](std::int64_t graph, Out<std::int64_t> out) {
      if (out.rows > 0 && nodes.size(graph) == 0) editor.invalid(graph, "found no nodes to draw");
      draw_nodes(editor.random(graph), nodes.size(graph), replace, out.values());
    };
    const Column chosen = editor.matrix<std::int64_t>(rows, 1, draw);
    for (auto& [key, column, level] : editor.graphs.attributes) {
      if (level != Level::Node) continue;
      if (key.find("edge") == std::string::npos && column.type().before.empty()) {
        column = gathered(editor, column, chosen);
      } else {
        level = Level::Outdated;
      }
    }
    editor.graphs.nodes = rows;
  };
  return {.name = "FixedPoints", .apply = apply, .is_random = true};
}

}  // namespace isobatch::transforms
