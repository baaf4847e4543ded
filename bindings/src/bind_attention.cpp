#include "isobatch/ops/attention.hpp"
#include "op_binding.hpp"

namespace isobatch::python {
namespace {

ops::Attention attention(Call call, Tensor queries, Tensor keys, Tensor values, Tensor query_index,
                         Tensor key_index, Tensor seed, Int size, double dropout) {
  const auto number = seed.is_none() ? 0U : seed.attr("item")().cast<std::uint32_t>();
  return {call.view(queries),
          call.view(keys),
          call.view(values),
          call.view(query_index),
          call.view(key_index),
          size,
          dropout,
          number};
}

}  // namespace

// Only the portable form needs the width of the largest segment.
void bind_attention(Class& cls) {
  cls.def("segment_attention", [](Call call, Tensor queries, Tensor keys, Tensor values,
                                  Tensor query_index, Tensor key_index, Tensor seed, Int size,
                                  Int /*width*/, double dropout) {
    return call.tensor(
        call(ops::segment_attention,
             attention(call, queries, keys, values, query_index, key_index, seed, size, dropout)));
  });
  cls.def("segment_attention_backward",
          [](Call call, Tensor grad, Tensor queries, Tensor keys, Tensor values, Tensor query_index,
             Tensor key_index, Tensor seed, Int size, Int /*width*/, double dropout, Wanted<3>) {
            auto result = call(ops::segment_attention_backward, call.view(grad),
                               attention(call, queries, keys, values, query_index, key_index, seed,
                                         size, dropout));
            return tensors(call, std::move(result.queries), std::move(result.keys),
                           std::move(result.values));
          });
}

}  // namespace isobatch::python
