#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <iostream>

#include "poplar/DeviceManager.hpp"
#include "poplar/IPUModel.hpp"
#include "poplar/detail/Half.hpp"
#include "values.hpp"

namespace poplar {
namespace {

using detail::fail;

constexpr unsigned kMostTiles = 1U << 17;
constexpr unsigned kMostWorkers = 64;
constexpr unsigned kTilesPerCycleOfDelay = 32;

struct Chip {
  std::string_view system;
  std::string_view version;
  unsigned tiles;
  unsigned bytes_per_tile;
  double clock;
  unsigned float_flops;
};

constexpr std::array kChips{
    Chip{"mk1", "ipu1", 1216, 262'144, 1.6e9, 16},
    Chip{"mk2", "ipu2", 1472, 638'976, 1.33e9, 32},
    Chip{"bow", "bow", 1472, 638'976, 1.85e9, 32},
    Chip{"c600", "ipu21", 1472, 638'976, 1.5e9, 32},
};

const Chip& chip_named(std::string_view name) {
  for (const Chip& chip : kChips) {
    if (name == chip.system || name == chip.version) return chip;
  }
  fail<invalid_machine_model>("there is no IPU model ", detail::quote(name),
                              "; there are ipu1, ipu2, ipu21, mk1, mk2, bow and c600");
}

void check_figure(std::string_view name, std::uint64_t value, std::uint64_t most) {
  if (value < 1 || value > most) {
    fail<invalid_machine_model>(name, " must be from 1 to ", most, ", not ", value);
  }
}

void check_figures(const IPUModel& model) {
  check_figure("numIPUs * tilesPerIPU", std::uint64_t{model.numIPUs} * model.tilesPerIPU,
               kMostTiles);
  check_figure("numWorkerContexts", model.numWorkerContexts, kMostWorkers);
  check_figure("memoryBytesPerTile", model.memoryBytesPerTile, UINT32_MAX);
  check_figure("exchangeBytesPerCycle", model.exchangeBytesPerCycle, 1024);
  check_figure("minIPUSyncDelay + 1", std::uint64_t{model.minIPUSyncDelay} + 1, 1'000'000);
  if (model.dataPathWidth == 0 || model.dataPathWidth % 32 != 0) {
    fail<invalid_machine_model>("dataPathWidth must be a positive multiple of 32 bits, not ",
                                model.dataPathWidth);
  }
  if (std::isnan(model.tileClockFrequency) || model.tileClockFrequency < 1 ||
      model.tileClockFrequency > 1e12) {
    fail<invalid_machine_model>("tileClockFrequency must be from 1 to 1e12 Hz, not ",
                                model.tileClockFrequency);
  }
}

bool has_stock_figures(const IPUModel& model) {
  const auto figures = [](const IPUModel& m) {
    return std::tuple(m.numIPUs, m.tilesPerIPU, m.numWorkerContexts, m.memoryBytesPerTile,
                      m.exchangeBytesPerCycle, m.dataPathWidth, m.tileClockFrequency,
                      m.minIPUSyncDelay, m.relativeSyncDelay);
  };
  return figures(model) == figures(IPUModel(model.IPUVersion));
}

}  // namespace

unsigned Target::getVectorWidth(const Type& type) const {
  return std::max<unsigned>(1, dataPathWidth_ / (8 * getTypeSize(type)));
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): Poplar's signature.
std::size_t Target::getTypeSize(const Type& type) const { return detail::size_of(type); }

void copyFloatToDeviceHalf(const Target&, const float* src, void* dst, std::size_t numElements) {
  for (std::size_t i = 0; i < numElements; ++i) {
    const half value = src[i];
    std::memcpy(static_cast<std::byte*>(dst) + (i * sizeof value), &value, sizeof value);
  }
}

void copyDeviceHalfToFloat(const Target&, const void* src, float* dst, std::size_t numElements) {
  for (std::size_t i = 0; i < numElements; ++i) {
    half value{};
    std::memcpy(&value, static_cast<const std::byte*>(src) + (i * sizeof value), sizeof value);
    dst[i] = value;
  }
}

Device::Device(const Target& target) : target_(std::make_shared<Target>(target)) {
  static std::atomic<unsigned> created{0};
  id_ = created++;
}

Device Device::createCPUDevice() { return Device(Target::createCPUTarget()); }

const Target& Device::getTarget() const {
  if (!target_) {
    fail<runtime_error>("this Device is empty: take one from IPUModel::createDevice() or ",
                        "Device::createCPUDevice()");
  }
  return *target_;
}

IPUModel::IPUModel(const std::string& version) {
  const Chip& chip = chip_named(version);
  IPUVersion = chip.version;
  tilesPerIPU = chip.tiles;
  memoryBytesPerTile = chip.bytes_per_tile;
  tileClockFrequency = chip.clock;
}

Device IPUModel::createDevice() const {
  check_figures(*this);
  const Chip& chip = chip_named(IPUVersion);
  const bool is_delayed = relativeSyncDelay == RelativeSyncDelayType::AUTO;
  Target target;
  target.type_ = TargetType::IPU_MODEL;
  target.system_ = has_stock_figures(*this) ? chip.system : "custom";
  target.ipus_ = numIPUs;
  target.tilesPerIPU_ = tilesPerIPU;
  target.workers_ = numWorkerContexts;
  target.bytesPerTile_ = memoryBytesPerTile;
  target.exchangeBytesPerCycle_ = exchangeBytesPerCycle;
  target.clock_ = tileClockFrequency;
  target.dataPathWidth_ = dataPathWidth;
  target.minSyncDelay_ = minIPUSyncDelay;
  target.maxSyncDelay_ = minIPUSyncDelay + (is_delayed ? tilesPerIPU / kTilesPerCycleOfDelay : 0);
  target.globalSyncCycles_ = globalSyncCycles;
  target.floatFlops_ = chip.float_flops;
  return Device(target);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): Poplar's signature.
std::vector<Device> DeviceManager::getDevices(TargetType type, unsigned numIPUs) const {
  if (type == TargetType::CPU) return {Device::createCPUDevice()};
  if (type == TargetType::IPU_MODEL) {
    IPUModel model;
    model.numIPUs = numIPUs;
    return {model.createDevice()};
  }
  std::cerr << "isobatch: no IPU hardware is available, because this library is a simulator and "
               "has no driver. poplar::IPUModel().createDevice() gives a simulated IPU.\n";
  return {};
}

}  // namespace poplar
