/* Lower bounds for the cost of module commands. Each command has only the side effects that the
 * manual specifies for its counterpart, keyspace events included, and computes nothing. The API
 * functions are declared here, so that no header is needed. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef int Handler(void *ctx, void **argv, int argc);

struct type_methods {
    uint64_t version;
    void *load, *save, *rewrite, *memory_usage, *digest;
    void (*free)(void *value);
};

static struct {
    void (*SetModuleAttribs)(void *ctx, const char *name, int version, int api_version);
    int (*CreateCommand)(void *ctx, const char *name, Handler *handler, const char *flags,
                         int first_key, int last_key, int key_step);
    void *(*CreateDataType)(void *ctx, const char *name, int version, struct type_methods *methods);
    void *(*Calloc)(size_t count, size_t size);
    void (*Free)(void *block);
    const char *(*StringPtrLen)(void *string, size_t *length);
    void *(*CreateString)(void *ctx, const char *bytes, size_t length);
    void (*FreeString)(void *ctx, void *string);
    void *(*OpenKey)(void *ctx, void *name, int mode);
    void (*CloseKey)(void *key);
    void *(*ModuleTypeGetValue)(void *key);
    int (*ModuleTypeSetValue)(void *key, void *type, void *value);
    int (*SetExpire)(void *key, long long milliseconds);
    int (*Replicate)(void *ctx, const char *command, const char *format, ...);
    int (*ReplicateVerbatim)(void *ctx);
    int (*NotifyKeyspaceEvent)(void *ctx, int class, const char *event, void *name);
    int (*ReplyWithArray)(void *ctx, long length);
    int (*ReplyWithLongLong)(void *ctx, long long number);
} api;

enum { READ = 1, WRITE = 2, MODULE_EVENTS = 1 << 13, API_VERSION = 1 };
enum { TTL_MS = 600000, MAX_ITEMS = 128 };

static const long long RECEIPT = 1800000000000;
static const char RECORD[] = "a short record";

static void *value_type;

struct value {
    size_t size;
    unsigned char bytes[];
};

static struct value *allocate_value(void *key, size_t size) {
    struct value *value = api.Calloc(1, sizeof *value + size);
    value->size = size;
    api.ModuleTypeSetValue(key, value_type, value);
    return value;
}

static void notify_keyspace_event(void *ctx, void *name) {
    api.NotifyKeyspaceEvent(ctx, MODULE_EVENTS, "floor.write", name);
}

static void reply_with_integers(void *ctx, int count, long long number) {
    while (count-- > 0) api.ReplyWithLongLong(ctx, number);
}

/* FLOOR.ONE key [argument ...] opens the key and returns 1. */
static int reply_once(void *ctx, void **argv, int argc) {
    (void)argc;
    api.CloseKey(api.OpenKey(ctx, argv[1], READ));
    return api.ReplyWithLongLong(ctx, 1);
}

/* FLOOR.MANY key item [item ...] opens the key and returns 1 for each item. */
static int reply_per_item(void *ctx, void **argv, int argc) {
    api.CloseKey(api.OpenKey(ctx, argv[1], READ));
    api.ReplyWithArray(ctx, argc - 2);
    reply_with_integers(ctx, argc - 2, 1);
    return 0;
}

/* FLOOR.FILL key size stores that many bytes for the next two commands, and returns 1. */
static int fill_value(void *ctx, void **argv, int argc) {
    (void)argc;
    void *key = api.OpenKey(ctx, argv[1], READ | WRITE);
    struct value *value = allocate_value(key, strtoull(api.StringPtrLen(argv[2], NULL), NULL, 10));
    memset(value->bytes, 1, value->size);
    api.CloseKey(key);
    return api.ReplyWithLongLong(ctx, 1);
}

/* Replies with one byte per item, from a hashed offset in the value: the minimum for any filter.
 * Prefetches all bytes before reading any. Takes at most MAX_ITEMS items of 8 bytes or more. */
static int access_bytes(void *ctx, void **argv, int argc, int mode) {
    void *key = api.OpenKey(ctx, argv[1], mode);
    struct value *value = api.ModuleTypeGetValue(key);
    volatile unsigned char *addresses[MAX_ITEMS];
    int item_count = argc - 2;
    for (int index = 0; index < item_count; index++) {
        size_t length;
        uint64_t tail;
        const char *bytes = api.StringPtrLen(argv[2 + index], &length);
        memcpy(&tail, bytes + length - sizeof tail, sizeof tail);
        uint64_t hash = (tail ^ tail >> 29) * 0x9E3779B97F4A7C15u;
        unsigned char *address = &value->bytes[((unsigned __int128)hash * value->size) >> 64];
        __builtin_prefetch(address);
        addresses[index] = address;
    }
    if (item_count > 1) api.ReplyWithArray(ctx, item_count);
    for (int index = 0; index < item_count; index++) {
        api.ReplyWithLongLong(ctx, *addresses[index]);
        if (mode & WRITE) *addresses[index] = 1;
    }
    api.CloseKey(key);
    return 0;
}

/* FLOOR.PROBE key item [item ...] is the lower bound for a lookup. */
static int probe_items(void *ctx, void **argv, int argc) {
    return access_bytes(ctx, argv, argc, READ);
}

/* FLOOR.MARK key item [item ...] is the lower bound for an add. */
static int mark_items(void *ctx, void **argv, int argc) {
    access_bytes(ctx, argv, argc, READ | WRITE);
    notify_keyspace_event(ctx, argv[1]);
    return api.ReplicateVerbatim(ctx);
}

/* FLOOR.CREATE key size [argument ...] stores that many zeros and returns 1. It replicates a header,
 * as the creation of any filter with a random seed must. */
static int create_value(void *ctx, void **argv, int argc) {
    (void)argc;
    void *key = api.OpenKey(ctx, argv[1], READ | WRITE);
    allocate_value(key, strtoull(api.StringPtrLen(argv[2], NULL), NULL, 10));
    api.CloseKey(key);
    api.Replicate(ctx, "FLOOR.CREATE", "sc", argv[1], "a seed, an error rate and a capacity");
    notify_keyspace_event(ctx, argv[1]);
    return api.ReplyWithLongLong(ctx, 1);
}

static struct timespec read_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now;
}

/* Stores the time in an open key, which is created if it is missing. Closing it signals the change. */
static void store_and_close(void *ctx, void *name, void *key, struct timespec now) {
    struct value *value = api.ModuleTypeGetValue(key);
    if (!value) {
        value = allocate_value(key, sizeof now);
        api.SetExpire(key, TTL_MS);
    }
    memcpy(value->bytes, &now, sizeof now);
    api.CloseKey(key);
    notify_keyspace_event(ctx, name);
}

static void store_timestamp(void *ctx, void *name, struct timespec now) {
    store_and_close(ctx, name, api.OpenKey(ctx, name, READ | WRITE), now);
}

/* FLOOR.WRITE key [argument ...] returns 1. Its outcome depends on the clock, as a limiter's does,
 * so it must replicate a record and not itself. */
static int write_record(void *ctx, void **argv, int argc) {
    (void)argc;
    store_timestamp(ctx, argv[1], read_clock());
    api.Replicate(ctx, "FLOOR.WRITE", "sc", argv[1], RECORD);
    return api.ReplyWithLongLong(ctx, 1);
}

/* FLOOR.INFO key [argument ...] is such a write with the five numbers of WITHINFO as its reply. */
static int write_record_with_info(void *ctx, void **argv, int argc) {
    api.ReplyWithArray(ctx, 5);
    write_record(ctx, argv, argc);
    api.ReplyWithLongLong(ctx, 99);
    api.ReplyWithLongLong(ctx, 0);
    api.ReplyWithLongLong(ctx, TTL_MS);
    return api.ReplyWithLongLong(ctx, RECEIPT);
}

/* FLOOR.BATCH numkeys key [key ...] period limit is such a write to at most MAX_ITEMS keys.
 * It opens all keys first, so that the cache misses on their values overlap. */
static int write_batch(void *ctx, void **argv, int argc) {
    void *keys[MAX_ITEMS], *replicated[2 * MAX_ITEMS], **names = argv + 2;
    int key_count = argc - 4;
    struct timespec now = read_clock();
    for (int index = 0; index < key_count; index++) keys[index] = api.OpenKey(ctx, names[index], READ | WRITE);
    for (int index = 0; index < key_count; index++) __builtin_prefetch(api.ModuleTypeGetValue(keys[index]));
    for (int index = 0; index < key_count; index++) {
        store_and_close(ctx, names[index], keys[index], now);
        replicated[2 * index] = names[index];
        replicated[2 * index + 1] = api.CreateString(NULL, RECORD, sizeof RECORD);
    }
    api.Replicate(ctx, "FLOOR.WRITE", "v", replicated, (size_t)(2 * key_count));
    for (int index = 0; index < key_count; index++) api.FreeString(NULL, replicated[2 * index + 1]);
    api.ReplyWithArray(ctx, key_count);
    reply_with_integers(ctx, key_count, 1);
    return 0;
}

/* FLOOR.THROTTLE key [argument ...] is such a write with redis-cell's behavior: it replicates as a SET,
 * and returns five numbers. */
static int write_throttle(void *ctx, void **argv, int argc) {
    (void)argc;
    store_timestamp(ctx, argv[1], read_clock());
    api.Replicate(ctx, "SET", "sccc", argv[1], "1800000000000000000", "PXAT", "1800000000000");
    api.ReplyWithArray(ctx, 5);
    reply_with_integers(ctx, 1, 0);
    reply_with_integers(ctx, 4, 99);
    return 0;
}

/* FLOOR.GATEWAY 3 key key key [argument ...] is such a write to three keys. Its reply has the
 * structure of RL.ALLOWALL WITHRULES for keys with two, one and two rules. */
static int write_gateway(void *ctx, void **argv, int argc) {
    (void)argc;
    static const int RULE_COUNTS[] = {2, 1, 2};
    struct timespec now = read_clock();
    api.ReplyWithArray(ctx, 3);
    reply_with_integers(ctx, 2, 1);
    api.ReplyWithArray(ctx, 3);
    for (int key = 0; key < 3; key++) {
        store_timestamp(ctx, argv[2 + key], now);
        api.ReplyWithArray(ctx, 6);
        reply_with_integers(ctx, 2, 1);
        reply_with_integers(ctx, 3, TTL_MS);
        api.ReplyWithArray(ctx, RULE_COUNTS[key]);
        for (int rule = 0; rule < RULE_COUNTS[key]; rule++) {
            api.ReplyWithArray(ctx, 4);
            reply_with_integers(ctx, 1, 0);
            reply_with_integers(ctx, 3, TTL_MS);
        }
    }
    return api.Replicate(ctx, "FLOOR.WRITE", "scscsc", argv[2], RECORD, argv[3], RECORD, argv[4],
                         RECORD);
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    (void)argv, (void)argc;
    /* A context starts with the pointer to RedisModule_GetApi. */
    int (*get_api)(const char *name, void *entry) = *(int (**)(const char *, void *))ctx;
#define LOOKUP_FAILS(name) get_api("RedisModule_" #name, &api.name)
    if (LOOKUP_FAILS(SetModuleAttribs) || LOOKUP_FAILS(CreateCommand) || LOOKUP_FAILS(CreateDataType) || LOOKUP_FAILS(Calloc) ||
        LOOKUP_FAILS(Free) || LOOKUP_FAILS(StringPtrLen) || LOOKUP_FAILS(OpenKey) || LOOKUP_FAILS(CloseKey) ||
        LOOKUP_FAILS(ModuleTypeGetValue) || LOOKUP_FAILS(ModuleTypeSetValue) || LOOKUP_FAILS(SetExpire) ||
        LOOKUP_FAILS(Replicate) || LOOKUP_FAILS(ReplicateVerbatim) || LOOKUP_FAILS(NotifyKeyspaceEvent) ||
        LOOKUP_FAILS(CreateString) || LOOKUP_FAILS(FreeString) || LOOKUP_FAILS(ReplyWithArray) || LOOKUP_FAILS(ReplyWithLongLong))
        return 1;
    api.SetModuleAttribs(ctx, "floor", 1, API_VERSION);
    value_type = api.CreateDataType(ctx, "the-floor", 0, &(struct type_methods){1, .free = api.Free});
    return api.CreateCommand(ctx, "floor.one", reply_once, "readonly fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.many", reply_per_item, "readonly fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.fill", fill_value, "write", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.probe", probe_items, "readonly fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.mark", mark_items, "write fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.create", create_value, "write fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.write", write_record, "write fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.info", write_record_with_info, "write fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.batch", write_batch, "write", 2, -3, 1) ||
           api.CreateCommand(ctx, "floor.throttle", write_throttle, "write fast", 1, 1, 1) ||
           api.CreateCommand(ctx, "floor.gateway", write_gateway, "write fast", 2, 4, 1);
}
