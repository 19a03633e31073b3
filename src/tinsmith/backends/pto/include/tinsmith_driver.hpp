// Raw files for a driver on the host. Tensors follow one another, without padding.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <vector>

namespace tinsmith {

[[noreturn]] inline void fail(const std::string &cause) {
    std::fprintf(stderr, "error: %s\n", cause.c_str());
    std::exit(1);
}

inline size_t elements(std::initializer_list<int64_t> shape) {
    int64_t count = 1;
    for (const int64_t extent : shape) {
        if (extent < 1 || extent > INT32_MAX / count) {
            fail("a tensor has from 1 to 2147483647 elements");
        }
        count *= extent;
    }
    return count;
}

struct Piece {
    void *data;
    size_t size;
};

// Starts as all ones, which is NaN, so that an element left unwritten shows.
class Buffer {
public:
    explicit Buffer(size_t size) : bytes_(size, 0xFF) {}

    template <typename T>
    T *as() {
        return reinterpret_cast<T *>(bytes_.data());
    }
    Piece piece(size_t offset, size_t size) { return {bytes_.data() + offset, size}; }
    operator Piece() { return piece(0, bytes_.size()); }

private:
    std::vector<unsigned char> bytes_;
};

inline void read_file(const std::string &path, std::initializer_list<Piece> pieces) {
    std::FILE *file = std::fopen(path.c_str(), "rb");
    if (!file) fail("cannot read " + path);
    size_t expected = 0;
    for (const Piece &piece : pieces) expected += piece.size;
    std::fseek(file, 0, SEEK_END);
    const size_t size = std::ftell(file);
    if (size != expected) {
        fail(path + " has " + std::to_string(size) + " bytes, and should have " +
             std::to_string(expected));
    }
    std::rewind(file);
    for (const Piece &piece : pieces) {
        if (std::fread(piece.data, 1, piece.size, file) != piece.size) fail("cannot read " + path);
    }
    std::fclose(file);
}

inline void write_file(const std::string &path, std::initializer_list<Piece> pieces) {
    const std::string draft = path + ".draft";
    std::FILE *file = std::fopen(draft.c_str(), "wb");
    bool written = file != nullptr;
    for (const Piece &piece : pieces) {
        written = written && std::fwrite(piece.data, 1, piece.size, file) == piece.size;
    }
    if (!written || std::fclose(file) != 0 || std::rename(draft.c_str(), path.c_str()) != 0) {
        std::remove(draft.c_str());
        fail("cannot write " + path);
    }
}

}  // namespace tinsmith
