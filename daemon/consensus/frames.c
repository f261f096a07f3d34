/* A frame is a mark, the record's size, the record's checksum, a checksum of these three, the record and
 * another mark. Numbers have four bytes, the lowest first. The marks keep its ends from being zeros, which is
 * how a sector that was never written reads. */
#include "daemon/consensus/frames.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/base.h"

enum {
    MAGIC_BYTES = 8,
    MARK = 0xa5,
    SIZE_AT = 1,
    RECORD_SUM_AT = 5,
    HEAD_SUM_AT = 9,
    HEAD_BYTES = 13,
    OVERHEAD_BYTES = HEAD_BYTES + 1,
    SECTOR_BYTES = 512,
    SUM_STRIDE_BYTES = 8,
};

static const uint8_t magic[MAGIC_BYTES] = "regroup\n";

static void put_number(uint8_t *bytes, uint32_t number)
{
    for (int i = 0; i < 4; i++)
        bytes[i] = (uint8_t)(number >> 8 * i);
}

static uint32_t get_number(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* remainders[n][byte] is what the byte adds to a CRC-32C if n more bytes follow it. */
static uint32_t remainders[SUM_STRIDE_BYTES][256];

__attribute__((constructor)) static void fill_remainders(void)
{
    const uint32_t polynomial = 0x82f63b78;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t sum = byte;
        for (int following = 0; following < SUM_STRIDE_BYTES; following++) {
            for (int bit = 0; bit < 8; bit++)
                sum = sum >> 1 ^ (sum & 1 ? polynomial : 0);
            remainders[following][byte] = sum;
        }
    }
}

/* CRC-32C, eight bytes at a time, since the event loop waits while a whole snapshot is summed. */
static uint32_t checksum(const uint8_t *bytes, size_t size)
{
    uint32_t sum = UINT32_MAX;
    for (; size >= SUM_STRIDE_BYTES; size -= SUM_STRIDE_BYTES, bytes += SUM_STRIDE_BYTES) {
        sum ^= get_number(bytes);
        sum = remainders[7][sum & 255] ^ remainders[6][sum >> 8 & 255] ^ remainders[5][sum >> 16 & 255] ^
              remainders[4][sum >> 24] ^ remainders[3][bytes[4]] ^ remainders[2][bytes[5]] ^
              remainders[1][bytes[6]] ^ remainders[0][bytes[7]];
    }
    for (size_t i = 0; i < size; i++)
        sum = sum >> 8 ^ remainders[0][(sum ^ bytes[i]) & 255];
    return ~sum;
}

uint8_t *frames_pack(const ProtobufCMessage *record, bool begins_file, size_t *size)
{
    size_t record_size = protobuf_c_message_get_packed_size(record);
    assert(record_size <= UINT32_MAX);
    size_t start = begins_file ? FRAMES_HEADER_BYTES : 0;
    *size = start + OVERHEAD_BYTES + record_size;
    uint8_t *bytes = allocate(*size, 1);
    if (begins_file) {
        memcpy(bytes, magic, MAGIC_BYTES);
        put_number(bytes + MAGIC_BYTES, FRAMES_VERSION);
    }
    uint8_t *frame = bytes + start;
    protobuf_c_message_pack(record, frame + HEAD_BYTES);
    frame[0] = MARK;
    frame[HEAD_BYTES + record_size] = MARK;
    put_number(frame + SIZE_AT, record_size);
    put_number(frame + RECORD_SUM_AT, checksum(frame + HEAD_BYTES, record_size));
    put_number(frame + HEAD_SUM_AT, checksum(frame, HEAD_SUM_AT));
    return bytes;
}

bool frames_version(const uint8_t *file, size_t size, uint32_t *version)
{
    if (size < FRAMES_HEADER_BYTES || memcmp(file, magic, MAGIC_BYTES) != 0)
        return false;
    *version = get_number(file + MAGIC_BYTES);
    return true;
}

static bool is_head(const uint8_t *frame)
{
    return frame[0] == MARK && get_number(frame + HEAD_SUM_AT) == checksum(frame, HEAD_SUM_AT);
}

/* A later frame proves that the write of this one had ended. */
static bool head_follows(const struct frames_reader *reader)
{
    for (size_t at = reader->offset + 1; at + HEAD_BYTES <= reader->size; at++)
        if (is_head(reader->file + at))
            return true;
    return false;
}

static bool is_all_zeros(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != 0)
            return false;
    return true;
}

/* Whether a sector that holds some of the frame's first bytes was never written. */
static bool lacks_sector(const struct frames_reader *reader, size_t bytes)
{
    size_t start = reader->offset;
    while (start < reader->offset + bytes) {
        size_t end = MIN((start / SECTOR_BYTES + 1) * SECTOR_BYTES, reader->size);
        if (is_all_zeros(reader->file + start, end - start))
            return true;
        start = end;
    }
    return false;
}

/* A crash leaves the last frame short or with sectors missing. Any other damage may be to something that this
 * voter has acknowledged, so it must not be dropped. */
enum frames_result frames_next(struct frames_reader *reader, ProtobufCBinaryData *record)
{
    const uint8_t *frame = reader->file + reader->offset;
    size_t rest = reader->size - reader->offset;
    if (rest < HEAD_BYTES)
        return FRAMES_END;
    if (!is_head(frame)) {
        bool is_torn = lacks_sector(reader, HEAD_BYTES) && !head_follows(reader);
        return is_torn ? FRAMES_END : FRAMES_DAMAGED;
    }

    size_t record_size = get_number(frame + SIZE_AT);
    size_t frame_size = OVERHEAD_BYTES + record_size;
    if (frame_size > rest)
        return FRAMES_END;
    bool is_intact = frame[frame_size - 1] == MARK &&
                     get_number(frame + RECORD_SUM_AT) == checksum(frame + HEAD_BYTES, record_size);
    if (!is_intact) {
        bool is_last = frame_size == rest;
        bool is_torn = is_last && lacks_sector(reader, frame_size);
        return is_torn ? FRAMES_END : FRAMES_DAMAGED;
    }

    *record = (ProtobufCBinaryData){.len = record_size, .data = (uint8_t *)frame + HEAD_BYTES};
    reader->offset += frame_size;
    return FRAMES_RECORD;
}
