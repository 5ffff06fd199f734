#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#ifdef __cplusplus
#define TK_EXTERN extern "C"
#else
#define TK_EXTERN extern
#endif

// Why a call returned false.
typedef struct { char message[512]; } TkError;

// Names that start with `tki` or `Tki` are what compiled code needs of its host, and are private.

typedef struct TkiState TkiState;
typedef uint32_t TkiEntry(TkiState *, uint64_t *words);
typedef uint32_t TkiTask(TkiState *, const void *captures, int64_t first, int64_t end);
typedef void (*TkiService)(void);
typedef struct { void *data; uint64_t capacity; } TkiSlot;
typedef struct { const char *name; int word, rank, element_bytes; } TkiParam;

typedef struct {
    TkiEntry *variants[3];
    const char *const *sites;
    const TkiParam *params;
    int first_result, count;
    bool may_use_vnni;
} TkiKernel;

struct TkiState {
    union {
        struct { const TkiService *host; TkiSlot *slots; uint64_t slot_count; } used;
        uint64_t words[tki_context_words];
    } context;
    const TkiKernel *kernel;
    TkError *error;
};

static inline void tki_say(TkiState *state, const char *format, ...) {
    char *text = state->error->message;
    size_t length = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + length, sizeof state->error->message - length, format, values);
    va_end(values);
}

static inline void tki_say_shape(TkiState *state, const uint64_t *sizes, int rank) {
    for (int axis = 0; axis < rank; axis++) tki_say(state, "%s%" PRId64, axis ? ", " : "[", (int64_t)sizes[axis]);
    tki_say(state, "]");
}

static inline float tki_single(uint64_t bits) { float x; memcpy(&x, &bits, 4); return x; }
static inline double tki_double(uint64_t bits) { double x; memcpy(&x, &bits, 8); return x; }
static inline uint64_t tki_single_bits(float x) { uint64_t bits = 0; memcpy(&bits, &x, 4); return bits; }
static inline uint64_t tki_double_bits(double x) { uint64_t bits; memcpy(&bits, &x, 8); return bits; }

static inline float tki_from_half(uint64_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = ldexpf((float)(exponent ? 1024 + fraction : 2 * fraction), exponent - 25);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

static inline uint64_t tki_to_half(float x) {
    uint64_t sign = tki_single_bits(x) >> 16 & 0x8000;
    if (!(fabsf(x) < 65520)) return sign | (isnan(x) ? 0x7e00 : 0x7c00);
    int exponent = ilogbf(fmaxf(fabsf(x), 1.0f / 16384));
    return sign | (uint64_t)((exponent + 14) * 1024 + (int)rintf(ldexpf(fabsf(x), 10 - exponent)));
}

static inline uint64_t tki_arithmetic(uint32_t operation, uint64_t a, uint64_t b, uint64_t c) {
    switch (operation) {
    case tki_RemF32: return tki_single_bits(fmodf(tki_single(a), tki_single(b)));
    case tki_RemF64: return tki_double_bits(fmod(tki_double(a), tki_double(b)));
    case tki_MulAddF32: return tki_single_bits(fmaf(tki_single(a), tki_single(b), tki_single(c)));
    case tki_MulAddF64: return tki_double_bits(fma(tki_double(a), tki_double(b), tki_double(c)));
    case tki_F16ToF32: return tki_single_bits(tki_from_half(a));
    default: return tki_to_half(tki_single(a));
    }
}

// In a site's text, a value is `%`, the first letter of its type and its number of bytes.
static inline uint32_t tki_fail(TkiState *state, uint64_t site, const uint64_t *values) {
    state->error->message[0] = 0;
    for (const char *at = state->kernel->sites[site]; *at; at++) {
        if (*at != '%' || *++at == '%') {
            tki_say(state, "%c", *at);
            continue;
        }
        char kind = *at++;
        int bytes = *at - '0', unused = 64 - 8 * bytes;
        uint64_t bits = *values++ << unused >> unused;
        if (kind == 'i') tki_say(state, "%" PRId64, (int64_t)(bits << unused) >> unused);
        else if (kind == 'u') tki_say(state, "%" PRIu64, bits);
        else if (bytes == 1) tki_say(state, bits ? "true" : "false");
        else if (bytes == 2) tki_say(state, "%g", kind == 'f' ? tki_from_half(bits) : tki_single(bits << 16));
        else tki_say(state, "%g", bytes == 4 ? tki_single(bits) : tki_double(bits));
    }
    return 1;
}

static inline uint32_t tki_fail_to_allocate(TkiState *state) {
    tki_fail(state, 0, NULL);
    tki_say(state, "cannot allocate a tensor");
    return 1;
}

static inline void *tki_allocate(uint64_t bytes) {
    if (bytes > PTRDIFF_MAX - tki_alignment) return NULL;
    return aligned_alloc(tki_alignment, (bytes / tki_alignment + 1) * tki_alignment);
}

static inline uint32_t tki_scratch(TkiState *state, uint64_t slot, uint64_t bytes, uint64_t site) {
    TkiSlot *slots = state->context.used.slots;
    uint64_t count = state->context.used.slot_count;
    (void)site;
    if (slot >= count) {
        if (!(slots = (TkiSlot *)realloc(slots, (slot + 1) * sizeof *slots))) return tki_fail_to_allocate(state);
        memset(slots + count, 0, (slot + 1 - count) * sizeof *slots);
        state->context.used.slots = slots;
        state->context.used.slot_count = slot + 1;
    }
    free(slots[slot].data);
    slots[slot].data = tki_allocate(bytes);
    slots[slot].capacity = slots[slot].data ? bytes : 0;
    return slots[slot].data ? 0 : tki_fail_to_allocate(state);
}

static inline uint32_t tki_result(TkiState *state, uint64_t number, uint64_t *words, const uint64_t *sizes) {
    const TkiParam *result = &state->kernel->params[state->kernel->first_result + number];
    if (words[0]) {
        tki_fail(state, 0, NULL);
        tki_say(state, "`%s` has shape ", result->name);
        tki_say_shape(state, words + 1, result->rank);
        tki_say(state, ", but the result has shape ");
        tki_say_shape(state, sizes, result->rank);
        return 1;
    }
    uint64_t count = 1, bytes;
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        words[1 + axis] = sizes[axis];
        words[1 + result->rank + axis] = count;
        if (__builtin_mul_overflow(count, sizes[axis], &count)) return tki_fail_to_allocate(state);
    }
    if (!__builtin_mul_overflow(count, result->element_bytes, &bytes)) words[0] = (uintptr_t)tki_allocate(bytes);
    return words[0] ? 0 : tki_fail_to_allocate(state);
}

static inline TkiState tki_begin(const TkiService *host, const TkiKernel *kernel, TkError *error) {
    TkiState state;
    memset(&state, 0, sizeof state);
    state.context.used.host = host;
    state.kernel = kernel;
    state.error = error;
    return state;
}

static inline void tki_end(TkiState *state) {
    for (uint64_t slot = 0; slot < state->context.used.slot_count; slot++) free(state->context.used.slots[slot].data);
    free(state->context.used.slots);
}

static inline int64_t tki_threads(TkiState *state, int64_t work) {
    (void)state, (void)work;
#ifdef _OPENMP
    if (!omp_in_parallel()) return omp_get_max_threads();
#endif
    return 1;
}

static inline uint32_t tki_parallel(TkiState *state, TkiTask *task, const void *captures, int64_t chunks) {
    if (tki_threads(state, 0) == 1) return task(state, captures, 0, chunks);
    int64_t earliest_failure = chunks;
#ifdef _OPENMP
#pragma omp parallel
    {
        TkError error;
        TkiState own = tki_begin(state->context.used.host, state->kernel, &error);
#pragma omp for schedule(guided) nowait
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            if (task(&own, captures, chunk, chunk + 1) == 0) continue;
#pragma omp critical(tki_failure)
            if (chunk < earliest_failure) {
                earliest_failure = chunk;
                *state->error = error;
            }
        }
        tki_end(&own);
    }
#endif
    return earliest_failure < chunks;
}

static inline int tki_variant(bool may_use_vnni) {
#define TKI_HAS __builtin_cpu_supports
    __builtin_cpu_init();
    if (!(TKI_HAS("avx2") && TKI_HAS("fma") && TKI_HAS("bmi") && TKI_HAS("bmi2"))) return 0;
    bool is_v4 = TKI_HAS("avx512f") && TKI_HAS("avx512bw") && TKI_HAS("avx512cd");
    if (may_use_vnni && !TKI_HAS("avx512vnni")) return 1;
    return is_v4 && TKI_HAS("avx512dq") && TKI_HAS("avx512vl") ? 2 : 1;
#undef TKI_HAS
}

static inline bool tki_call(const TkiKernel *kernel, uint64_t *words, TkError *error) {
    TkiService host[tki_service_count] = {0};
    host[tki_scratch_position] = (TkiService)tki_scratch;
    host[tki_result_position] = (TkiService)tki_result;
    host[tki_fail_position] = (TkiService)tki_fail;
    host[tki_threads_position] = (TkiService)tki_threads;
    host[tki_parallel_position] = (TkiService)tki_parallel;
    host[tki_arithmetic_position] = (TkiService)tki_arithmetic;
    TkError unread;
    TkiState state = tki_begin(host, kernel, error ? error : &unread);

    bool *is_new = (bool *)__builtin_alloca(kernel->count + 1);
    for (int number = 0; number < kernel->count; number++) {
        const TkiParam *param = &kernel->params[number];
        is_new[number] = number >= kernel->first_result && param->rank && !words[param->word];
        for (int axis = 0; axis < param->rank && !is_new[number]; axis++) {
            if (words[param->word + 1 + axis] <= UINT64_C(1) << tki_size_bits) continue;
            tki_fail(&state, 0, NULL);
            tki_say(&state, "`%s` cannot have shape ", param->name);
            tki_say_shape(&state, &words[param->word + 1], param->rank);
            return false;
        }
    }
    bool has_failed = kernel->variants[tki_variant(kernel->may_use_vnni)](&state, words);
    tki_end(&state);
    for (int number = 0; has_failed && number < kernel->count; number++) {
        if (is_new[number]) free((void *)(uintptr_t)words[kernel->params[number].word]);
    }
    return !has_failed;
}
