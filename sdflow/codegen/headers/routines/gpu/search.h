// SearchSorted. A load that differs between lanes is slow even from the cache, so the first steps go through a sample
// of the table in shared memory. The includer defines T, RIGHT and THREADS.
#pragma once

SD_DEVICE bool precedes(T a, T b) { return sd::less(a, b) || (sd::isnan(b) && !sd::isnan(a)); }
SD_DEVICE bool comes_before(T element, T value) { return RIGHT ? !precedes(value, element) : precedes(element, value); }

// How many of `count` sorted elements come before the value. Their number may be anything up to `most`.
SD_DEVICE int place_of(T value, const T* sorted, int count, int most) {
    int low = 0;
    for (int left = most + 1, half; left > 1; left -= half) {
        half = left / 2;
        if (low + half <= count && comes_before(sorted[low + half - 1], value)) low += half;
    }
    return low;
}

// The sample has the last of each `step` elements.
extern "C" __global__ void __launch_bounds__(THREADS)
    search(const T* sorted, const T* x, int64_t* out, int64_t length, int64_t count, int64_t step, int64_t blocks) {
    T* sample = sd::shared_at<T>(0);
    const int samples = length / step;
    for (int at = threadIdx.x; at < samples; at += THREADS) sample[at] = sorted[(at + 1) * step - 1];
    sd::Block<THREADS>().sync();
    for (int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x; at < count; at += blocks * THREADS) {
        const T value = x[at];
        const int64_t start = place_of(value, sample, samples, samples) * step;
        out[at] = start + place_of(value, sorted + start, sd::min(length - start, step - 1), step - 1);
    }
}
