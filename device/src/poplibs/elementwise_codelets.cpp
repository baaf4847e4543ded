#include <cmath>

#include "library.hpp"
#include "popops/ElementWise.hpp"

namespace isobatch::tiles {
namespace {

using popops::expr::BinaryOpType;
using popops::expr::UnaryOpType;

template <typename T>
T difference_of(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <typename T>
T quotient_of(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) throw std::domain_error("an integer is divided by zero");
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return difference_of<T>(0, a);
  }
  return a / b;
}

template <typename T>
T remainder_of(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return difference_of(a, product_of(quotient_of(a, b), b));
  } else {
    return std::fmod(a, b);
  }
}

template <typename T>
T sign_of(T x) {
  if (x > 0) return 1;
  return x == 0 || is_nan(x) ? x : static_cast<T>(-1);
}

template <typename T>
T negated(T x) {
  if constexpr (std::is_integral_v<T>) {
    return difference_of<T>(0, x);
  } else {
    return -x;
  }
}

template <typename From, typename To>
struct Unary : poplar::SupervisorVertex {
  In<From> a;
  Out<To> out;
  UnaryOpType op{};

  void fields(FieldNamer name) const { name("a", a), name("out", out), name("op", op); }

  void apply(const auto& f) const {
    std::transform(a.begin(), a.end(), out.begin(), [&](Wide<From> x) { return To(f(x)); });
  }

  void compute() const {
    using enum UnaryOpType;
    using T = Wide<From>;
    if constexpr (std::is_same_v<From, bool>) {
      apply(std::logical_not{});
    } else if constexpr (std::is_same_v<To, bool>) {
      if (op == IS_FINITE) apply([](T x) { return std::isfinite(x); });
      if (op == IS_INF) apply([](T x) { return std::isinf(x); });
      if (op == IS_NAN) apply([](T x) { return std::isnan(x); });
    } else {
      switch (op) {
        case ABSOLUTE: return apply([](T x) { return x > 0 ? x : difference_of<T>(0, x); });
        case NEGATE: return apply(negated<T>);
        case RELU: return apply([](T x) { return larger_of<T>(0, x); });
        case SIGNUM: return apply(sign_of<T>);
        case SQUARE: return apply([](T x) { return product_of(x, x); });
        default:
          if constexpr (std::is_same_v<T, float>) apply(real_function());
      }
    }
  }

  [[nodiscard]] auto real_function() const -> float (*)(float) {
    using enum UnaryOpType;
    switch (op) {
      case CEIL: return ceilf;
      case COS: return cosf;
      case ERF: return erff;
      case EXPONENT: return expf;
      case EXPONENT_MINUS_ONE: return expm1f;
      case FLOOR: return floorf;
      case INVERSE: return [](float x) { return 1 / x; };
      case LOGARITHM: return logf;
      case LOGARITHM_ONE_PLUS: return log1pf;
      case ROUND: return roundf;
      case RSQRT: return [](float x) { return 1 / std::sqrt(x); };
      case SIGMOID: return [](float x) { return 1 / (1 + std::exp(-x)); };
      case SIN: return sinf;
      case SQRT: return sqrtf;
      default: return tanhf;
    }
  }
};

/// In place, `a` and `out` are connected to the same elements.
template <typename From, typename To>
struct Binary : poplar::SupervisorVertex {
  In<From> a;
  In<From> b;
  Out<To> out;
  BinaryOpType op{};

  void fields(FieldNamer name) const {
    name("a", a), name("b", b), name("out", out), name("op", op);
  }

  void apply(const auto& f) const {
    std::transform(a.begin(), a.end(), b.begin(), out.begin(),
                   [&](Wide<From> x, Wide<From> y) { return To(f(x, y)); });
  }

  void compute() const {
    using enum BinaryOpType;
    using T = Wide<From>;
    if constexpr (std::is_same_v<To, bool>) {
      switch (op) {
        case EQUAL: return apply(std::equal_to{});
        case GREATER_THAN: return apply(std::greater{});
        case GREATER_THAN_EQUAL: return apply(std::greater_equal{});
        case LESS_THAN: return apply(std::less{});
        case LESS_THAN_EQUAL: return apply(std::less_equal{});
        case NOT_EQUAL: return apply(std::not_equal_to{});
        case LOGICAL_AND: return apply(std::logical_and{});
        default: return apply(std::logical_or{});
      }
    } else {
      switch (op) {
        case ADD: return apply([](T x, T y) { return sum_of(x, y); });
        case DIVIDE: return apply([](T x, T y) { return quotient_of(x, y); });
        case MAXIMUM: return apply([](T x, T y) { return larger_of(x, y); });
        case MINIMUM: return apply([](T x, T y) { return smaller_of(x, y); });
        case MULTIPLY: return apply([](T x, T y) { return product_of(x, y); });
        case REMAINDER: return apply(remainder_of<T>);
        case SUBTRACT: return apply([](T x, T y) { return difference_of(x, y); });
        default:
          if constexpr (std::is_same_v<T, float>) apply(op == ATAN2 ? atan2f : powf);
      }
    }
  }
};

template <typename From, typename To>
struct Cast : poplar::SupervisorVertex {
  In<From> a;
  Out<To> out;

  void fields(FieldNamer name) const { name("a", a), name("out", out); }

  static To convert(Wide<From> x) {
    if constexpr (std::is_same_v<Wide<From>, float> && std::is_integral_v<To> &&
                  !std::is_same_v<To, bool>) {
      if (is_nan(x)) return 0;
      if (x >= static_cast<float>(kHighest<To>)) return kHighest<To>;
      if (x <= static_cast<float>(kLowest<To>)) return kLowest<To>;
    }
    return static_cast<To>(x);
  }
  void compute() const { std::transform(a.begin(), a.end(), out.begin(), convert); }
};

template <typename Bits>
struct Select : poplar::SupervisorVertex {
  In<Bits> a;
  In<Bits> b;
  In<bool> condition;
  Out<Bits> out;

  void fields(FieldNamer name) const {
    name("a", a), name("b", b), name("condition", condition), name("out", out);
  }
  void compute() const {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = condition[i] ? a[i] : b[i];
  }
};

template <typename Bits>
struct Fill : poplar::SupervisorVertex {
  Out<Bits> out;
  Bits value = 0;

  void fields(FieldNamer name) const { name("out", out), name("value", value); }
  void compute() const { std::ranges::fill(out, value); }
};

}  // namespace

void describe_elementwise(CodeletSink& sink) {
  for_each_number_type([&]<typename T>(T) {
    const Type type = kTypeOf<T>;
    add_codelet<Unary<T, T>>(sink, templateVertex("popops::Unary", type, type));
    add_codelet<Binary<T, T>>(sink, templateVertex("popops::Binary", type, type));
    add_codelet<Binary<T, bool>>(sink, templateVertex("popops::Binary", type, poplar::BOOL));
    if constexpr (std::is_same_v<Wide<T>, float>) {
      add_codelet<Unary<T, bool>>(sink, templateVertex("popops::Unary", type, poplar::BOOL));
    }
    for_each_number_type([&]<typename To>(To) {
      add_codelet<Cast<T, To>>(sink, templateVertex("popops::Cast", type, kTypeOf<To>));
    });
  });
  for_each_bits_type([&]<typename Bits>(Bits) {
    add_codelet<Select<Bits>>(sink, templateVertex("popops::Select", kTypeOf<Bits>));
    add_codelet<Fill<Bits>>(sink, templateVertex("popops::Fill", kTypeOf<Bits>));
  });
}

}  // namespace isobatch::tiles
