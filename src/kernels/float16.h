// float16, as its bits, for processors that cannot convert it.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace shardplan::kernels {

inline float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  // Scaling corrects the exponent's bias, and makes denormals normal.
  const float value = magnitude >= 0x7c00 ? std::bit_cast<float>(magnitude << 13 | 0x7f800000)
                                          : std::bit_cast<float>(magnitude << 13) * 0x1p112F;
  return bits == magnitude ? value : -value;
}

inline uint16_t to_float16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (!(magnitude < 65520)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F));
  const auto bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace shardplan::kernels
