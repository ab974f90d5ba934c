// An ordinary Google Benchmark program. It knows nothing of kernelfleet.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <vector>

extern "C" uint32_t checksum(const uint8_t *bytes, size_t n);
extern "C" float sum(const float *x, size_t n);

static void BM_checksum(benchmark::State &state) {
    std::vector<uint8_t> bytes(state.range(0), 7);
    for (auto _ : state) benchmark::DoNotOptimize(checksum(bytes.data(), bytes.size()));
    state.SetBytesProcessed(state.iterations() * bytes.size());
}
BENCHMARK(BM_checksum)->Arg(4096);

static void BM_sum(benchmark::State &state) {
    std::vector<float> x(state.range(0), 0.5f);
    for (auto _ : state) benchmark::DoNotOptimize(sum(x.data(), x.size()));
    state.SetItemsProcessed(state.iterations() * x.size());
}
BENCHMARK(BM_sum)->Arg(4096);
