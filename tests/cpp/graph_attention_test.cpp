#include "isobatch/ops/graph_attention.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

constexpr double kSlope = 0.25;

/// In the order of the gradients.
enum Part : std::uint8_t { kValues, kQueries, kKeys, kTerms, kSourceVector, kTargetVector, kBias };

/// Some attention, and a plain loop that computes it.
struct Case {
  Scoring scoring;
  std::int64_t heads;
  std::int64_t channels;
  std::int64_t targets;
  bool loops;
  Integers source{};
  Integers target{};
  std::array<std::optional<Tensor>, 7> parts{};
  std::optional<Tensor> kept{};

  [[nodiscard]] double at(Part part, std::int64_t row, std::int64_t column) const {
    const auto& own = parts[part == kQueries && !parts[part] ? kValues : part];
    const bool is_vector = part >= kSourceVector;
    return !own ? 0 : own->values[(is_vector ? 0 : row * own->shape[1]) + column];
  }

  [[nodiscard]] double score(std::int64_t j, std::int64_t i, std::int64_t slot,
                             std::int64_t head) const {
    const auto leaky = [](double x) { return x > 0 ? x : kSlope * x; };
    double sum = 0;
    for (std::int64_t c = head * channels; c < (head + 1) * channels; ++c) {
      const double value = at(kValues, j, c);
      const double query = at(kQueries, i, c);
      if (scoring == Scoring::Gat) {
        sum += (at(kSourceVector, 0, c) * value) + (at(kTargetVector, 0, c) * query);
      } else if (scoring == Scoring::GatV2) {
        sum += at(kSourceVector, 0, c) * leaky(value + query + at(kTerms, slot, c));
      } else {
        sum += query * (at(kKeys, j, c) + at(kTerms, slot, c)) / std::sqrt(channels);
      }
    }
    return scoring == Scoring::Gat ? leaky(sum + at(kTerms, slot, head)) : sum;
  }

  /// The source and the slot of each edge into one target.
  using Links = std::vector<std::pair<std::int64_t, std::int64_t>>;

  void attend(std::int64_t i, std::int64_t head, const Links& links, Tensor& out) const {
    double total = 0;
    for (const auto& [j, slot] : links) total += std::exp(score(j, i, slot, head));
    for (const auto& [j, slot] : links) {
      const double weight =
          std::exp(score(j, i, slot, head)) / total * (kept ? (*kept)(slot, head) : 1);
      for (std::int64_t c = head * channels; c < (head + 1) * channels; ++c) {
        const double term = scoring == Scoring::Transformer ? at(kTerms, slot, c) : 0;
        out(i, c) += weight * (at(kValues, j, c) + term);
      }
    }
  }

  [[nodiscard]] Tensor reference(std::int64_t sources, bool relu) const {
    std::vector<Links> links(targets);
    for (std::int64_t e = 0; e < std::ssize(source); ++e) {
      if (!loops || source[e] != target[e]) links[target[e]].emplace_back(source[e], e);
    }
    for (std::int64_t i = 0; loops && i < std::min(sources, targets); ++i) {
      links[i].emplace_back(i, std::ssize(source) + i);
    }
    Tensor out({targets, heads * channels});
    for (std::int64_t i = 0; i < targets; ++i) {
      for (std::int64_t head = 0; head < heads; ++head) attend(i, head, links[i], out);
      for (std::int64_t c = 0; c < heads * channels; ++c) {
        out(i, c) = std::max(out(i, c) + at(kBias, 0, c), relu ? 0 : -kInf);
      }
    }
    return out;
  }

  /// The result, and then the gradient of each part that it has.
  [[nodiscard]] Results run(DType dtype, const Tensor& grad, bool relu) const {
    Results own;
    const auto view = [&](const std::optional<Tensor>& x) {
      return x ? std::optional<ArrayView>(own.emplace_back(x->as(dtype))) : std::nullopt;
    };
    const GraphAttention given{scoring,
                               {source, target, targets},
                               heads,
                               view(parts[kValues]).value_or(ArrayView()),
                               view(parts[kQueries]),
                               view(parts[kKeys]),
                               view(parts[kTerms]),
                               view(parts[kSourceVector]),
                               view(parts[kTargetVector]),
                               view(parts[kBias]),
                               view(kept),
                               loops,
                               kSlope,
                               relu};
    Results all = results(graph_attention(given));
    auto found = graph_attention_backward(grad.as(dtype), all[0], given);
    all.push_back(std::move(found.values));
    for (auto* part : {&found.queries, &found.keys, &found.edge_terms, &found.source_vector,
                       &found.target_vector, &found.bias}) {
      if (*part) all.push_back(std::move(**part));
    }
    return all;
  }
};

/// `is_full` gives it other targets than sources, and every optional part.
void check(std::mt19937_64& random, Case given, std::int64_t sources, bool is_full) {
  SCOPED_TRACE(message(static_cast<int>(given.scoring), ", ", given.heads, " x ", given.channels));
  const std::int64_t width = given.heads * given.channels;
  given.source = random_indices(random, 2 * sources, sources);
  given.target = random_indices(random, 2 * sources, given.targets);
  const std::int64_t slots = (2 * sources) + (given.loops ? std::min(sources, given.targets) : 0);
  const bool is_gat = given.scoring == Scoring::Gat;
  const bool has_keys = given.scoring == Scoring::Transformer;
  const Shape vector{1, given.heads, given.channels};
  const std::array<Shape, 7> shapes{Shape{sources, width},
                                    {given.targets, width},
                                    {sources, width},
                                    {slots, is_gat ? given.heads : width},
                                    vector,
                                    vector,
                                    {width}};
  const std::array has{true, is_full, has_keys, is_full, !has_keys, is_gat, is_full};
  for (std::size_t p = 0; p < has.size(); ++p) {
    if (has[p]) given.parts[p] = uniform(random, shapes[p]);
  }
  if (is_full) given.kept = uniform(random, {slots, given.heads}, 0, 2);
  const Tensor grad = uniform(random, shapes[kQueries]);
  const Tensor out = given.reference(sources, is_full);

  // Each gradient must predict the plain loop's change along a random direction.
  const Results found = given.run(DType::Float64, grad, is_full);
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
  };
  std::vector<Tensor> expected{out};
  for (std::size_t p = 0; p < has.size(); ++p) {
    if (!has[p]) continue;
    constexpr double kStep = 1e-8;
    const Tensor direction = uniform(random, shapes[p]);
    Case moved = given;
    Tensor part = given.parts[p].value_or(direction);
    for (std::size_t i = 0; i < part.values.size(); ++i)
      part.values[i] += kStep * direction.values[i];
    moved.parts[p] = part;
    Tensor change = moved.reference(sources, is_full);
    std::ranges::transform(change.values, out.values, change.values.begin(), std::minus());
    expected.emplace_back(found.at(expected.size()));
    EXPECT_NEAR(dot(expected.back(), direction), dot(change, grad) / kStep, 1e-4) << "part " << p;
  }
  expect_results([&](DType dtype) { return given.run(dtype, grad, is_full); }, expected, 16);
}

TEST(GraphAttention, MatchesAPlainLoopAndItsSlopes) {
  std::mt19937_64 random(1);
  for (const Scoring scoring : {Scoring::Gat, Scoring::GatV2, Scoring::Transformer}) {
    for (const auto& [heads, channels] : {std::pair{1, 1}, {3, 5}, {2, 16}, {1, 87}}) {
      check(random, {scoring, heads, channels, 9, channels > 5}, 9, false);
      check(random, {scoring, heads, channels, 7, heads > 1}, 11, true);
    }
    check(random, {scoring, 2, 4, 0, true}, 0, true);
    check(random, {scoring, 2, 6, 450, true}, 450, scoring == Scoring::Gat);
  }
}

TEST(GraphAttention, TakesScoresThatWouldOverflow) {
  const std::vector<float> values{1000, 2000};
  const std::vector<float> one{1};
  const Integers source{0, 1};
  const Integers target{0, 0};
  const Array out = graph_attention({.scoring = Scoring::GatV2,
                                     .edges = {source, target, 2},
                                     .heads = 1,
                                     .values = {values, {2, 1}},
                                     .source_vector = ArrayView(one, {1, 1, 1})});
  EXPECT_TRUE(is_close(out, {{2, 1}, {2000, 0}}, 0));
}

TEST(GraphAttention, NamesABadArgument) {
  const std::vector<float> values(6);
  const ArrayView x(values, {2, 3});
  const Integers ends{0, 1};
  EXPECT_INVALID(graph_attention({Scoring::Gat, {ends, ends, 2}, 2, x}), "cannot share 3 channels");
  EXPECT_INVALID(graph_attention({Scoring::Gat, {ends, ends, 2}, 1, x}), "needs source_vector");
  EXPECT_INVALID(graph_attention({Scoring::Gat, {ends, ends, 2}, 1, x, x, x}), "takes no keys");
  EXPECT_INVALID(graph_attention({Scoring::Transformer, {ends, ends, 3}, 1, x}), "queries must");
  EXPECT_INVALID(scoring_named("dot"), "not 'dot'");
}

}  // namespace
}  // namespace isobatch::testing
