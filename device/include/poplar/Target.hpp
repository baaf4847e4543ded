#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "poplar/Type.hpp"

namespace poplar {

/// No target here is ever of the type `IPU`, which means hardware.
enum class TargetType : std::uint8_t { IPU, IPU_MODEL, CPU };

/// A machine's figures. Tiles are numbered through all its IPUs.
class Target {
 public:
  /// One tile with one worker and 4 GiB.
  static Target createCPUTarget() { return {}; }

  TargetType getTargetType() const { return type_; }
  /// "mk1", "mk2", "bow" or "c600"; "custom" after a change to their figures; or "cpu".
  const std::string& getTargetSystemString() const { return system_; }
  unsigned getNumIPUs() const { return ipus_; }
  unsigned getTilesPerIPU() const { return tilesPerIPU_; }
  unsigned getNumTiles() const { return ipus_ * tilesPerIPU_; }
  unsigned getNumWorkerContexts() const { return workers_; }
  unsigned getBytesPerTile() const { return bytesPerTile_; }
  std::uint64_t getMemoryBytes() const { return std::uint64_t{bytesPerTile_} * getNumTiles(); }
  unsigned getExchangeBytesPerCycle() const { return exchangeBytesPerCycle_; }
  /// In hertz.
  double getTileClockFrequency() const { return clock_; }
  /// In bits.
  unsigned getDataPathWidth() const { return dataPathWidth_; }
  unsigned getMinIPUSyncDelay() const { return minSyncDelay_; }
  unsigned getMaxIPUSyncDelay() const { return maxSyncDelay_; }
  unsigned getGlobalSyncCycles() const { return globalSyncCycles_; }
  unsigned getFloatVectorWidth() const { return getVectorWidth(FLOAT); }
  unsigned getHalfVectorWidth() const { return getVectorWidth(HALF); }
  unsigned getVectorWidth(const Type& type) const;
  std::size_t getTypeSize(const Type& type) const;
  /// A tile's peak in matrix products. An extension to Poplar.
  unsigned getFlopsPerCycle(const Type& type) const {
    return type == HALF ? 4 * floatFlops_ : floatFlops_;
  }

 private:
  friend struct IPUModel;

  TargetType type_ = TargetType::CPU;
  std::string system_ = "cpu";
  unsigned ipus_ = 1;
  unsigned tilesPerIPU_ = 1;
  unsigned workers_ = 1;
  unsigned bytesPerTile_ = 0xFFFFFFFFU;
  unsigned exchangeBytesPerCycle_ = 4;
  double clock_ = 1e9;
  unsigned dataPathWidth_ = 64;
  unsigned minSyncDelay_ = 0;
  unsigned maxSyncDelay_ = 0;
  unsigned globalSyncCycles_ = 0;
  unsigned floatFlops_ = 32;
};

/// Streams and host buffers of `HALF` hold two bytes an element, which these two convert.
void copyFloatToDeviceHalf(const Target& target, const float* src, void* dst,
                           std::size_t numElements);
void copyDeviceHalfToFloat(const Target& target, const void* src, float* dst,
                           std::size_t numElements);

}  // namespace poplar
