#pragma once

#include <memory>
#include <new>
#include <type_traits>

#include "poplar/Vertex.hpp"

// Tells the simulator about a codelet class. This header alone needs C++17: only the library and
// the source that it generates include it.
namespace poplar::detail {

template <typename Class, typename... Arguments>
bool callCompute(Class& vertex, Arguments... arguments) {
  if constexpr (std::is_void_v<decltype(vertex.compute(arguments...))>) {
    vertex.compute(arguments...);
    return true;
  } else {
    return vertex.compute(arguments...);
  }
}

template <typename Class>
bool computeVertex(void* address, [[maybe_unused]] unsigned workers) {
  Class& vertex = *static_cast<Class*>(address);
  if constexpr (std::is_base_of_v<MultiVertex, Class>) {
    MultiVertex::workers() = workers;
    for (unsigned worker = 0; worker < workers; ++worker) {
      if (!callCompute(vertex, worker)) return false;
    }
    return true;
  } else {
    return callCompute(vertex);
  }
}

/// Names the fields of a sample.
class FieldNamer {
 public:
  explicit FieldNamer(CodeletSink& sink) : sink_(&sink) {}

  template <typename T>
  void operator()(const char* name, const T& field) const {
    sink_->field(name, std::addressof(field), typeOf<T>(0));
  }

  /// `get(sample)` returns the field, and is not callable if the class has none of that name.
  template <typename Class, typename Get>
  void ifPresent(const char* name, Class& sample, Get get) const {
    if constexpr (std::is_invocable_v<Get, Class&>) {
      if constexpr (std::is_lvalue_reference_v<std::invoke_result_t<Get, Class&>>) {
        (*this)(name, get(sample));
      }
    }
  }

 private:
  template <typename T>
  static auto typeOf(int) -> decltype(T::fieldType()) {
    return T::fieldType();
  }
  template <typename T>
  static FieldType typeOf(long) {
    return {Access::State, Nesting::Scalar, codeOf<T>(), 0};
  }

  CodeletSink* sink_;
};

/// Poplar never constructs a vertex, so codelets may declare a constructor and not define it.
/// Without `Construct`, a vertex is zeroed memory.
template <typename Class, bool Construct = true, typename NameFields>
void describe(CodeletSink& sink, const char* name, NameFields nameFields,
              bool isCalibrated = false) {
  constexpr bool kTakesTile =
      std::is_base_of_v<MultiVertex, Class> || std::is_base_of_v<SupervisorVertex, Class>;
  static_assert(kTakesTile || std::is_base_of_v<Vertex, Class>,
                "a codelet must derive from Vertex, MultiVertex or SupervisorVertex");
  const CodeletType type{sizeof(Class),
                         alignof(Class),
                         kTakesTile,
                         isCalibrated,
                         []([[maybe_unused]] void* address) {
                           if constexpr (Construct) new (address) Class{};
                         },
                         []([[maybe_unused]] void* address) {
                           if constexpr (Construct) static_cast<Class*>(address)->~Class();
                         },
                         computeVertex<Class>};
  void* const sample = sink.codelet(name, type);
  if (sample == nullptr) return;
  struct Census {
    explicit Census(CodeletSink& listener) { census() = &listener; }
    ~Census() { census() = nullptr; }
  };
  {
    const Census taking(sink);
    type.construct(sample);
  }
  nameFields(*static_cast<Class*>(sample), FieldNamer(sink));
  type.destroy(sample);
}

}  // namespace poplar::detail
