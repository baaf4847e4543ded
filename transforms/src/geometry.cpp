#include <array>
#include <numbers>

#include "editor.hpp"
#include "isobatch/transforms/transforms.hpp"

namespace isobatch::transforms {
namespace {

using std::numbers::pi;

double uniform(Random& random, Interval interval) {
  return interval.first + ((interval.second - interval.first) * random.fraction());
}

template <typename T>
T largest_magnitude(std::span<T> values) {
  T largest = 0;
  for (const T value : values) largest = larger(largest, std::abs(value));
  return largest;
}

/// Replaces `pos` by a copy, of which `change(graph, Out<T>)` edits each graph's part.
template <typename Change>
void move_points(Editor& editor, const Change& change) {
  const Column pos = editor.floats("pos");
  editor.find("pos")->column = visit_floats(pos, [&]<typename T>(T) {
    return editor.make<T>(pos.type(), pos.offsets(), [&](std::int64_t graph, Out<T> out) {
      copy_rows(View<T>(pos, graph).piece, 0, out.rows, out.row_stride * std::int64_t{sizeof(T)},
                reinterpret_cast<std::byte*>(out.data));
      change(graph, out);
    });
  });
}

/// Multiplies each graph's points by a matrix. `choose(random, matrix)` edits an identity, by rows.
void map_linearly(Editor& editor, const std::function<void(Random&, std::span<double>)>& choose) {
  const std::int64_t size = editor.dimensions();
  std::vector<double> matrix;
  std::vector<double> point(size);
  move_points(editor, [&]<typename T>(std::int64_t graph, Out<T> out) {
    matrix.assign(size * size, 0);
    for (std::int64_t i = 0; i < size; ++i) matrix[(i * size) + i] = 1;
    Random random = editor.random(graph);
    choose(random, matrix);
    const auto multiply = [&](auto& copy) {
      const std::int64_t count = std::ssize(copy);
      for (std::int64_t row = 0; row < out.rows; ++row) {
        std::copy_n(out[row], count, copy.begin());
        for (std::int64_t i = 0; i < count; ++i) {
          double sum = 0;
          for (std::int64_t k = 0; k < count; ++k) sum += matrix[(i * count) + k] * copy[k];
          out[row][i] = static_cast<T>(sum);
        }
      }
    };
    if (size == 3) {
      std::array<double, 3> in_registers{};
      multiply(in_registers);
    } else {
      multiply(point);
    }
  });
}

template <typename T>
void subtract_mean(const Out<T>& out) {
  for (std::int64_t axis = 0; axis < out.row_stride && out.rows > 0; ++axis) {
    double sum = 0;
    for (std::int64_t row = 0; row < out.rows; ++row) sum += out[row][axis];
    const auto mean = static_cast<T>(sum / static_cast<double>(out.rows));
    for (std::int64_t row = 0; row < out.rows; ++row) out[row][axis] -= mean;
  }
}

/// A column with `width` values for each edge, from `write(pos, edges, out)` for each graph.
template <typename Write>
Column describe_edges(const Editor& editor, std::int64_t width, const Write& write) {
  const Column pos = editor.floats("pos");
  const Column edges = editor.indices("edge_index");
  return visit_floats(pos, [&]<typename T>(T) {
    return editor.matrix<T>(edges.offsets(), width, [&](std::int64_t graph, Out<T> out) {
      const View<T> points(pos, graph);
      write(points, Indices(editor, edges, graph, points.rows), out);
    });
  });
}

template <typename T>
void write_differences(const View<T>& pos, const Indices& edges, const Out<T>& out) {
  for (std::int64_t edge = 0; edge < out.rows; ++edge) {
    const T* source = pos[edges(0, edge)];
    const T* target = pos[edges(1, edge)];
    for (std::int64_t i = 0; i < out.row_stride; ++i) out[edge][i] = source[i] - target[i];
  }
}

/// Maps [-limit, limit] onto the interval.
template <typename T>
void fit_into(Interval interval, T limit, std::span<T> values) {
  const auto length = static_cast<T>(interval.second - interval.first);
  const auto middle = static_cast<T>((interval.first + interval.second) / 2);
  for (T& value : values) value = (length * value / (2 * limit)) + middle;
}

template <typename T>
void write_angles(const View<T>& pos, const Indices& edges, const Out<T>& out, bool norm,
                  MaxValue max_value) {
  const auto turn = static_cast<T>(2 * pi);
  T longest = 0;
  for (std::int64_t edge = 0; edge < out.rows; ++edge) {
    const T* source = pos[edges(0, edge)];
    const T* target = pos[edges(1, edge)];
    const T x = target[0] - source[0];
    const T y = target[1] - source[1];
    const T z = out.row_stride == 3 ? target[2] - source[2] : 0;
    const T length = out[edge][0] = std::sqrt((x * x) + (y * y) + (z * z));
    const T angle = std::atan2(y, x);
    out[edge][1] = (angle < 0 ? angle + turn : angle) / (norm ? turn : 1);
    if (out.row_stride == 3) out[edge][2] = std::acos(z / length) / (norm ? turn / 2 : 1);
    longest = larger(longest, length);
  }
  const auto divisor = static_cast<T>(max_value.value_or(longest));
  for (std::int64_t edge = 0; norm && edge < out.rows; ++edge) out[edge][0] /= divisor;
}

Transform angular(std::string name, std::int64_t dimensions, bool norm, MaxValue max_value,
                  bool cat) {
  const auto apply = [=](Editor& editor) {
    editor.require_dimensions(dimensions);
    const Column angles =
        describe_edges(editor, dimensions, [&](const auto& pos, const Indices& edges, auto out) {
          write_angles(pos, edges, out, norm, max_value);
        });
    Attribute* known = cat ? editor.find("edge_attr") : nullptr;
    if (known != nullptr && known->column.type().dtype != DType::Float64) {
      known->column = editor.convert("edge_attr", known->column, angles.type().dtype);
    }
    editor.append("edge_attr", angles, cat);
  };
  return {std::move(name), apply};
}

}  // namespace

Transform center() {
  return {"Center", [](Editor& editor) {
            move_points(editor, [](std::int64_t, auto out) { subtract_mean(out); });
          }};
}

Transform normalize_scale() {
  const auto change = []<typename T>(std::int64_t, Out<T> out) {
    subtract_mean(out);
    const T scale = 1 / largest_magnitude(out.values()) * static_cast<T>(0.999999);
    for (T& value : out.values()) value *= scale;
  };
  return {"NormalizeScale", [=](Editor& editor) { move_points(editor, change); }};
}

Transform linear_transformation(const std::vector<std::vector<double>>& matrix) {
  std::vector<double> flat;
  for (const std::vector<double>& row : matrix) {
    if (row.size() != matrix.size()) fail("LinearTransformation: the matrix must be square");
    flat.insert(flat.end(), row.begin(), row.end());
  }
  const auto apply = [flat, size = std::ssize(matrix)](Editor& editor) {
    editor.require_dimensions(size);
    map_linearly(editor, [&](Random&, auto out) { std::ranges::copy(flat, out.begin()); });
  };
  return {"LinearTransformation", apply};
}

Transform cartesian(bool norm, MaxValue max_value, bool cat, Interval interval) {
  const auto write = [=]<typename T>(const View<T>& pos, const Indices& edges, Out<T> out) {
    write_differences(pos, edges, out);
    if (!norm) return;
    const T limit = max_value ? static_cast<T>(*max_value) : largest_magnitude(out.values());
    fit_into(interval, limit, out.values());
  };
  return {"Cartesian", [=](Editor& editor) {
            editor.append("edge_attr", describe_edges(editor, editor.dimensions(), write), cat);
          }};
}

Transform local_cartesian(bool norm, bool cat, Interval interval) {
  const auto apply = [=](Editor& editor) {
    std::vector<double> limits;
    const auto write = [&]<typename T>(const View<T>& pos, const Indices& edges, Out<T> out) {
      write_differences(pos, edges, out);
      if (!norm) return;
      limits.assign(pos.rows, 0);
      for (std::int64_t edge = 0; edge < out.rows; ++edge) {
        double& limit = limits[edges(1, edge)];
        limit = larger<double>(limit, largest_magnitude(std::span(out[edge], out.row_stride)));
      }
      for (std::int64_t edge = 0; edge < out.rows; ++edge) {
        const auto limit = static_cast<T>(limits[edges(1, edge)]);
        fit_into(interval, limit, std::span(out[edge], out.row_stride));
      }
    };
    editor.append("edge_attr", describe_edges(editor, editor.dimensions(), write), cat);
  };
  return {"LocalCartesian", apply};
}

Transform distance(bool norm, MaxValue max_value, bool cat, Interval interval) {
  const auto apply = [=](Editor& editor) {
    const std::int64_t dimensions = editor.dimensions();
    const auto write = [&]<typename T>(const View<T>& pos, const Indices& edges, Out<T> out) {
      for (std::int64_t edge = 0; edge < out.rows; ++edge) {
        const T* a = pos[edges(0, edge)];
        const T* b = pos[edges(1, edge)];
        T sum = 0;
        for (std::int64_t i = 0; i < dimensions; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
        *out[edge] = std::sqrt(sum);
      }
      if (!norm) return;
      const T limit = max_value ? static_cast<T>(*max_value) : largest_magnitude(out.values());
      const auto length = static_cast<T>(interval.second - interval.first);
      for (T& value : out.values()) {
        value = (length * (value / limit)) + static_cast<T>(interval.first);
      }
    };
    editor.append("edge_attr", describe_edges(editor, 1, write), cat);
  };
  return {"Distance", apply};
}

Transform polar(bool norm, MaxValue max_value, bool cat) {
  return angular("Polar", 2, norm, max_value, cat);
}

Transform spherical(bool norm, MaxValue max_value, bool cat) {
  return angular("Spherical", 3, norm, max_value, cat);
}

Transform random_rotate(Interval degrees, int axis) {
  const auto apply = [=](Editor& editor) {
    const std::int64_t size = editor.dimensions();
    if (size != 2) editor.require_dimensions(3);
    // As in PyG, any axis but 0 and 1 is the third.
    const std::int64_t i = size == 3 && (axis == 0 || axis == 1) ? axis + 1 : 0;
    const std::int64_t k = (i + 1) % size;
    map_linearly(editor, [&](Random& random, std::span<double> matrix) {
      const double angle = uniform(random, degrees) * pi / 180;
      matrix[(i * size) + i] = matrix[(k * size) + k] = std::cos(angle);
      matrix[(i * size) + k] = std::sin(angle);
      matrix[(k * size) + i] = -std::sin(angle);
    });
  };
  return {.name = "RandomRotate", .apply = apply, .is_random = true};
}

Transform random_jitter(std::variant<double, std::vector<double>> translate) {
  const auto apply = [translate = std::move(translate)](Editor& editor) {
    const double* all = std::get_if<double>(&translate);
    const std::vector<double> limits =
        all != nullptr ? std::vector(editor.dimensions(), *all) : std::get<1>(translate);
    editor.require_dimensions(std::ssize(limits));
    move_points(editor, [&]<typename T>(std::int64_t graph, Out<T> out) {
      Random random = editor.random(graph);
      for (std::int64_t row = 0; row < out.rows; ++row) {
        for (std::size_t i = 0; i < limits.size(); ++i) {
          out[row][i] += static_cast<T>(uniform(random, {-limits[i], limits[i]}));
        }
      }
    });
  };
  return {.name = "RandomJitter", .apply = apply, .is_random = true};
}

Transform random_scale(Interval scales) {
  const auto apply = [=](Editor& editor) {
    move_points(editor, [&]<typename T>(std::int64_t graph, Out<T> out) {
      Random random = editor.random(graph);
      const auto scale = static_cast<T>(uniform(random, scales));
      for (T& value : out.values()) value *= scale;
    });
  };
  return {.name = "RandomScale", .apply = apply, .is_random = true};
}

Transform random_flip(int axis, double p) {
  const auto apply = [=](Editor& editor) {
    const std::int64_t size = editor.dimensions();
    if (axis < -size || axis >= size) {
      editor.invalid(0, "has axis=", axis, ", but 'pos' has ", size, " columns");
    }
    move_points(editor, [&](std::int64_t graph, auto out) {
      if (editor.random(graph).fraction() >= p) return;
      for (std::int64_t row = 0; row < out.rows; ++row) out[row][(axis + size) % size] *= -1;
    });
  };
  return {.name = "RandomFlip", .apply = apply, .is_random = true};
}

Transform random_shear(double shear) {
  const auto choose = [=](Random& random, std::span<double> matrix) {
    for (double& value : matrix) {
      if (value == 0) value = uniform(random, {-shear, shear});
    }
  };
  const auto apply = [=](Editor& editor) { map_linearly(editor, choose); };
  return {.name = "RandomShear", .apply = apply, .is_random = true};
}

}  // namespace isobatch::transforms
