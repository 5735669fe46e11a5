// The inner loop of PBKDF2. CPython takes it from OpenSSL, which the guest lacks, so this one runs
// on the hash functions that CPython has built in.

#include "guest.h"

#define MAX_BLOCK_BYTES 128
#define ROUNDS_BETWEEN_SIGNALS 4096

typedef struct {
    uint64_t words[8];
} State;

typedef struct {
    const char *name;
    Py_ssize_t digest_bytes, block_bytes;
    void (*start)(State *);
    void (*add_block)(State *, const uint8_t *);
    void (*finish)(State *, uint8_t *);
} Hash;

#define HACL(name) _Py_LibHacl_Hacl_Hash_##name
#define DECLARE(name)                                                                              \
    void HACL(name##_init)(State *);                                                               \
    void HACL(name##_finish)(State *, uint8_t *);
#define DECLARE_SHA2(name, block_bytes)                                                            \
    DECLARE(name)                                                                                  \
    void HACL(name##_update_nblocks)(uint32_t, const uint8_t *, State *);                          \
    static void add_to_##name(State *state, const uint8_t *block) {                                \
        HACL(name##_update_nblocks)(block_bytes, block, state);                                    \
    }
#define HASH(text, name, digest_bytes, block_bytes)                                                \
    {text, digest_bytes, block_bytes, HACL(name##_init), add_to_##name, HACL(name##_finish)}

DECLARE(SHA1)
void HACL(SHA1_update_multi)(State *, const uint8_t *, uint32_t);
static void add_to_SHA1(State *state, const uint8_t *block) {
    HACL(SHA1_update_multi)(state, block, 1);
}

DECLARE_SHA2(SHA2_sha224, 64)
DECLARE_SHA2(SHA2_sha256, 64)
DECLARE_SHA2(SHA2_sha384, 128)
DECLARE_SHA2(SHA2_sha512, 128)

static const Hash hashes[] = {
    HASH("sha1", SHA1, 20, 64),           HASH("sha224", SHA2_sha224, 28, 64),
    HASH("sha256", SHA2_sha256, 32, 64),  HASH("sha384", SHA2_sha384, 48, 128),
    HASH("sha512", SHA2_sha512, 64, 128),
};

// Returns the state after the first block of one of HMAC's two hashes.
static State keyed_state(const Hash *hash, const uint8_t *key, uint8_t mask) {
    uint8_t block[MAX_BLOCK_BYTES];
    for (Py_ssize_t index = 0; index < hash->block_bytes; index++) block[index] = key[index] ^ mask;
    State state;
    hash->start(&state);
    hash->add_block(&state, block);
    return state;
}

static PyObject *run_rounds(const Hash *hash, const uint8_t *key, const uint8_t *first,
                            int rounds) {
    const State keyed[] = {keyed_state(hash, key, 0x36), keyed_state(hash, key, 0x5c)};
    // Each message is one digest after the key's block, so its padding never changes.
    uint8_t block[MAX_BLOCK_BYTES] = {0}, sum[MAX_BLOCK_BYTES];
    unsigned message_bits = 8 * (hash->block_bytes + hash->digest_bytes);
    memcpy(block, first, hash->digest_bytes);
    block[hash->digest_bytes] = 0x80;
    block[hash->block_bytes - 2] = message_bits >> 8;
    block[hash->block_bytes - 1] = message_bits;
    memcpy(sum, first, hash->digest_bytes);

    for (int round = 1; round < rounds; round++) {
        for (size_t side = 0; side < Py_ARRAY_LENGTH(keyed); side++) {
            State state = keyed[side];
            hash->add_block(&state, block);
            hash->finish(&state, block);
        }
        for (Py_ssize_t index = 0; index < hash->digest_bytes; index++) sum[index] ^= block[index];
        if (round % ROUNDS_BETWEEN_SIGNALS == 0 && PyErr_CheckSignals() < 0) return NULL;
    }
    return PyBytes_FromStringAndSize((const char *)sum, hash->digest_bytes);
}

// Takes a hash's name, the key padded to a block, the first round's digest and the number of
// rounds. It returns the exclusive or of all the rounds' digests, or None for a hash that it does
// not know.
static PyObject *pbkdf2_rounds(PyObject *module, PyObject *arguments) {
    const char *name;
    const uint8_t *key, *first;
    Py_ssize_t key_bytes, first_bytes;
    int rounds;
    if (!PyArg_ParseTuple(arguments, "sy#y#i", &name, &key, &key_bytes, &first, &first_bytes,
                          &rounds))
        return NULL;
    for (const Hash *hash = hashes; hash < hashes + Py_ARRAY_LENGTH(hashes); hash++) {
        bool fits = key_bytes == hash->block_bytes && first_bytes == hash->digest_bytes;
        if (fits && !strcmp(name, hash->name)) return run_rounds(hash, key, first, rounds);
    }
    Py_RETURN_NONE;
}

PyMethodDef pbkdf2_functions[] = {{"pbkdf2_rounds", pbkdf2_rounds, METH_VARARGS}, {0}};
