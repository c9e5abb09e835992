/* A launcher for scatter_add_grad: reads a bundle and writes a dump. Usage: harness GOLDEN OUT
 * The gather runs on the CPU. A real harness launches its kernel in launch(), and keeps the rest. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As the kernel declares it: tiling.bin has the same layout, padding included. */
typedef struct {
    uint64_t dimRange, dimRangeOut, paramsPro, gradInUbSize, indexUbSize, gradOutUbSize, indexSumUbSize;
    uint64_t gradInNum, indexNum, gradOutNum, tail;
    uint32_t taskNum;
    uint64_t taskEachLine, taskLastLine;
    uint32_t bigCoreNum;
    uint64_t ubTailNum, bacthSmallCore;
    uint32_t tilingMode;
    uint64_t headTaskSmall;
    uint32_t taskNumSmall;
    uint64_t headLastTaskSmall, headTaskBig;
    uint32_t taskNumBig;
    uint64_t headLastTaskBig;
    uint32_t taskEachHead, dbTimes;
} Tiling;

static void require(int ok, const char *name, const char *problem) {
    if (!ok) {
        fprintf(stderr, "%s: %s\n", name, problem);
        exit(1);
    }
}

static void *allocate(const char *name, size_t bytes) {
    void *data = malloc(bytes);
    require(data != NULL, name, "out of memory");
    return data;
}

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4096];
    require(snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path, name, "path too long");
    FILE *file = fopen(path, mode);
    require(file != NULL, path, "cannot open");
    return file;
}

static void *load(const char *folder, const char *name, size_t bytes) {
    FILE *file = open_in(folder, name, "rb");
    void *data = allocate(name, bytes);
    require(fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF, name, "unexpected size");
    fclose(file);
    return data;
}

static void save(const char *folder, const char *name, const void *data, size_t bytes) {
    FILE *file = open_in(folder, name, "wb");
    require(fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0, name, "cannot write");
}

/* On a device: copy all four buffers in, launch, synchronise the stream, and copy grad_in back. */
static void launch(const Tiling *t, const float *grad_out, const int32_t *index, float *grad_in) {
    for (uint64_t line = 0; line < t->indexNum; line++) {
        uint64_t row = line / t->dimRange * t->dimRangeOut + (uint64_t)index[line];
        memcpy(grad_in + line * t->tail, grad_out + row * t->tail, t->tail * sizeof(float));
    }
}

int main(int argc, char **argv) {
    require(argc == 3, "usage", "harness GOLDEN OUT");
    Tiling *tiling = load(argv[1], "tiling.bin", sizeof(Tiling));
    float *grad_out = load(argv[1], "input/grad_out.bin", tiling->gradOutNum * sizeof(float));
    int32_t *index = load(argv[1], "input/index.bin", tiling->indexNum * sizeof(int32_t));

    /* Junk (here NaN) exposes any element that the kernel skips; fresh memory is often zero, and would hide it.
     * If the real host clears an output, as "zeroed" in manifest.json lists, do that next. */
    size_t bytes = tiling->gradInNum * sizeof(float);
    float *grad_in = memset(allocate("grad_in", bytes), 0xFF, bytes);

    launch(tiling, grad_out, index, grad_in);
    save(argv[2], "grad_in.bin", grad_in, bytes);

    free(grad_in);
    free(index);
    free(grad_out);
    free(tiling);
    return 0;
}
