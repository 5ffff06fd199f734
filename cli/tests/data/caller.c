// Calls the kernels of for_c.tk, as C or as C++.
#include "kernels.h"

#include <assert.h>

enum { N = 300, MANY = 1000000 };

int main(void) {
    static double a[N][N];
    for (int i = 0; i < N; i++) a[i][(i + 1) % N] = 2;
    TkError error;
    TkF64x2 turned = {&a[0][0], {N, N}, {1, N}}, cubed = {NULL, {0, 0}, {0, 0}};
    assert(tk_cube(turned, &cubed, &error) && cubed.shape[1] == N && cubed.strides[0] == N);
    for (int i = 0; i < N * N; i++) assert(cubed.data[i] == (i / N == (i % N + 3) % N ? 8 : 0));
    cubed.shape[0] = 2;
    assert(!tk_cube(turned, &cubed, &error));
    puts(error.message);
    free(cubed.data);

    static int32_t ids[MANY];
    int32_t values[] = {-7, -5, -9}, top;
    TkI32x1 x = {values, {3}, {1}}, picks = {ids, {MANY}, {1}}, picked = {NULL, {0}, {0}};
    ids[MANY / 2] = -4, ids[MANY - 1] = 3;
    assert(!tk_pick_i32(x, picks, &top, &picked, &error) && !picked.data);
    puts(error.message);
    picks.shape[0] = -1;
    assert(!tk_pick_i32(x, picks, &top, &picked, NULL));
    picks.shape[0] = 1;
    assert(tk_pick_i32(x, picks, &top, &picked, NULL) && top == -5 && picked.data[0] == -7);
    free(picked.data);

    float angles[] = {7.5f, -3.25f};
    TkF32x1 reversed = {angles + 1, {2}, {-1}};
    int8_t calls = -1;
    assert(tk_wrap(reversed, 2, &calls, &error) && calls == 0 && angles[0] == 1.5f && angles[1] == -1.25f);
    assert(!tk_wrap(reversed, 2, &calls, &error));
    puts(error.message);

    // Only processors with no AVX2 convert halves this way, so no kernel here would.
    for (uint64_t bits = 0; bits <= 0x7c00; bits++) assert(tki_to_half(-tki_from_half(bits)) == (bits | 0x8000));
    assert(tki_from_half(0x3c01) == 1 + 1.0f / 1024 && tki_from_half(1) == 1.0f / (1 << 24));
    assert(tki_to_half(2049) == tki_to_half(2048) && tki_to_half(2051) == tki_to_half(2052));
}
