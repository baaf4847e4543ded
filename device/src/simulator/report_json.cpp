#include <nlohmann/json.hpp>

#include "isobatch/device/profile.hpp"

namespace isobatch::device {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const MemoryUse& use) { return {{"name", use.name}, {"bytes", use.bytes}}; }

Json json_of(const Cycles& cycles) {
  return {{"compute", cycles.compute},
          {"exchange", cycles.exchange},
          {"sync", cycles.sync},
          {"on_chip", cycles.on_chip()},
          {"host", cycles.host}};
}

Json json_of(const StepProfile& step) {
  return {{"name", step.name},
          {"kind", name_of(step.kind)},
          {"executions", step.executions},
          {"cycles", json_of(step.cycles)},
          {"calibrated", step.calibrated},
          {"flops", step.flops},
          {"exchange_bytes", step.exchange_bytes},
          {"host_bytes", step.host_bytes},
          {"vertices", step.vertices},
          {"vertices_without_estimate", step.vertices_without_estimate},
          {"tiles", step.tiles},
          {"tile_balance", step.tile_balance},
          {"max_tile_bytes", step.max_tile_bytes}};
}

Json json_of(const poplar::Target& target) {
  return {{"name", target.getTargetSystemString()},
          {"simulated", true},
          {"tiles", target.getNumTiles()},
          {"bytes_per_tile", target.getBytesPerTile()},
          {"clock_hz", target.getTileClockFrequency()}};
}

template <typename T>
Json json_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

}  // namespace

std::string to_json(const Profile& profile) {
  const Json json{{"target", json_of(profile.target)},
                  {"cycles", json_of(profile.cycles)},
                  {"calibrated", profile.calibrated},
                  {"tile_balance", profile.tile_balance},
                  {"fits", profile.fits()},
                  {"max_tile_bytes", profile.max_tile_bytes},
                  {"fullest_tile", profile.fullest_tile},
                  {"fullest_tile_contents", json_of(profile.fullest_tile_contents)},
                  {"tile_bytes", profile.tile_bytes},
                  {"tile_compute_cycles", profile.tile_compute_cycles},
                  {"steps", json_of(profile.steps)}};
  // Names are the user's, and need not be UTF-8.
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace isobatch::device
