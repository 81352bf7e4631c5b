// A program that uses only NVTX, and knows nothing of ringtap. Its argument names what it does.
#include <nvtx3/nvToolsExtPayload.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvtx3.hpp>
#include <string>
#include <thread>
#include <vector>

struct io {
    static constexpr char const* name = "io";
};
struct read_message {
    static constexpr char const* message = "read";
};

static nvtxEventAttributes_t event(const char* message) {
    nvtxEventAttributes_t attributes = {};
    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = message;
    return attributes;
}

static void worker(int number) {
    nvtxNameOsThreadA(syscall(SYS_gettid), ("worker " + std::to_string(number)).c_str());
    for (int step = 0; step < 1000; step++) {
        nvtx3::scoped_range outer{"step"};
        auto& message = nvtx3::registered_string_in<io>::get<read_message>();
        nvtx3::scoped_range_in<io> inner{message};
    }
    nvtxMarkA("worker done");
}

static void threads_and_fork() {
    errno = EDOM;
    int depth = nvtxRangePushA("main");
    std::printf("%d %d\n", depth, errno == EDOM);
    std::fflush(stdout);
    std::vector<std::thread> workers;
    for (int number = 0; number < 4; number++) workers.emplace_back(worker, number);
    // The fork comes while the other threads are recording.
    pid_t child = fork();
    if (child == 0) {
        nvtxRangePop();
        for (int step = 0; step < 7; step++) nvtx3::scoped_range range{"step"};
        std::exit(0);
    }
    nvtxRangeId_t handed_over = nvtxRangeStartW(L"h\u00e4nded over");
    std::thread([=] { nvtxRangeEnd(handed_over); }).join();
    for (auto& thread : workers) thread.join();
    waitpid(child, nullptr, 0);
    // Each domain has a stack of its own.
    nvtxDomainHandle_t same_domain = nvtxDomainCreateA("io");
    nvtxEventAttributes_t write = event("write");
    nvtxDomainRangePushEx(nvtx3::domain::get<io>(), &write);
    nvtxRangePop();
    nvtxMarkA("between");
    nvtxDomainRangePop(same_domain);
}

struct Copy {
    char direction;
    const char* label;
    int16_t sizes[3];
    int32_t device;
    uint64_t bytes;
    double ratio;
};

static void payloads() {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("d");
    // No offsets are given, so they follow from the alignment.
    const nvtxPayloadSchemaEntry_t entries[] = {
        {NVTX_PAYLOAD_ENTRY_FLAG_HIDE, NVTX_PAYLOAD_ENTRY_TYPE_CHAR, "direction"},
        {NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, "label"},
        {NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE, NVTX_PAYLOAD_ENTRY_TYPE_INT16, "sizes", nullptr, 3},
        {0, NVTX_PAYLOAD_ENTRY_TYPE_INT32, "device"},
        {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "bytes"},
        {0, NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE, "ratio"},
        {},
    };
    nvtxPayloadSchemaAttr_t schema = {};
    schema.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES;
    schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC;
    schema.entries = entries;
    Copy copy = {'h', "copy", {1, 2, 3}, -2, 4096, 0.5};
    nvtxPayloadData_t data = {nvtxPayloadSchemaRegister(domain, &schema), sizeof copy, &copy};
    nvtxRangePushPayload(domain, &data, 1);
    nvtxDomainRangePop(domain);
    nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, &data, 1), nullptr, 0);
    // This payload stops short of the bytes.
    data.size = offsetof(Copy, bytes);
    nvtxRangePushPayload(domain, &data, 1);
    nvtxRangePopPayload(domain, nullptr, 0);

    nvtx3::mark("loss", nvtx3::payload{0.25f});
    nvtx3::scoped_range batch{"batch", nvtx3::payload{int64_t{-32}}};
    nvtx3::mark("too long for a float", nvtx3::payload{UINT64_MAX});
}

// Reading either of these payloads as the first schema would follow the pointer 42.
static void unreadable_payloads() {
    const nvtxPayloadSchemaEntry_t label = {NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, "label"};
    const nvtxPayloadSchemaEntry_t count = {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "count"};
    const nvtxPayloadSchemaEntry_t either[] = {label, count, {}}, text[] = {label, {}}, number[] = {count, {}};
    nvtxDomainHandle_t domain = nvtxDomainCreateA("d");
    nvtxPayloadSchemaAttr_t schema = {};
    schema.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES;
    schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_UNION;
    schema.entries = either;
    uint64_t value = 42;
    nvtxPayloadData_t data = {nvtxPayloadSchemaRegister(domain, &schema), sizeof value, &value};
    nvtxMarkPayload(domain, &data, 1);

    schema.fieldMask |= NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID;
    schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC;
    schema.schemaId = data.schemaId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START;
    for (auto entries : {text, number}) {
        nvtxDomainDestroy(domain);
        domain = nvtxDomainCreateA("d");
        schema.entries = entries;
        nvtxPayloadSchemaRegister(domain, &schema);
    }
    nvtxMarkPayload(domain, &data, 1);
}

// The thread that makes the ring has a small stack, and puts two messages in one buffer.
static void small_stack() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::max<size_t>(32 * 1024, PTHREAD_STACK_MIN));
    auto work = [](void*) -> void* {
        char message[] = "x";
        for (char letter : {'x', 'y', 'y', 'x', 'y'}) {
            message[0] = letter;
            nvtxRangePushA(message);
            nvtxRangePop();
        }
        return nullptr;
    };
    pthread_t thread;
    if (pthread_create(&thread, &attributes, work, nullptr) == 0) pthread_join(thread, nullptr);
}

// The second thread gets the `pthread_t` of the first.
static void reused_id() {
    pthread_t first, second;
    std::thread([&] { nvtxNameOsThreadA(first = pthread_self(), "loader"); }).join();
    std::thread([&] { second = pthread_self(), nvtxMarkA("unnamed"); }).join();
    std::exit(!pthread_equal(first, second));
}

// Threads make their first record with a cancellation pending, while others keep the names busy.
static void cancelled() {
    std::atomic<bool> is_over{false};
    auto rename = [&] {
        while (!is_over) nvtxNameOsThreadA(syscall(SYS_gettid), "busy");
    };
    std::thread renaming[] = {std::thread(rename), std::thread(rename)};
    auto work = [](void*) -> void* {
        pthread_cancel(pthread_self());
        nvtxRangePushA("last");
        nvtxRangePop();
        pthread_testcancel();
        std::abort();
    };
    // NVTX itself can be cancelled while it loads a tool.
    nvtxDomainCreateA("loaded");
    for (int count = 0; count < 500; count++) {
        pthread_t thread;
        if (pthread_create(&thread, nullptr, work, nullptr) == 0) pthread_join(thread, nullptr);
    }
    is_over = true;
    for (auto& thread : renaming) thread.join();
}

static void misuse() {
    nvtxRangePop();
    nvtxRangeEnd(12345);
    nvtxRangePushA(nullptr);
    nvtxRangePop();
    nvtxRangeId_t id = nvtxRangeStartA("ended twice");
    nvtxRangeEnd(id);
    nvtxRangeEnd(id);
    nvtx3::scoped_range{std::string(5000, 'x')};
    nvtx3::scoped_range{"caf\xe9 \x1b[2J"};
    std::thread([] { nvtxRangePushA("never popped"); }).join();
    nvtxRangePushA("outer");
    for (int depth = 0; depth < 5000; depth++) nvtxRangePushA("deep");
    for (int depth = 0; depth < 5000; depth++) nvtxRangePop();
    std::exit(3);
}

static void step_numbers() {
    for (int step = 0; step < 20000; step++) {
        std::string number = std::to_string(step);
        nvtx3::scoped_range range{"step " + number};
        nvtx3::scoped_range stage{std::string(1, 'g' + step % 20) + "-stage of step " + number};
        nvtxMarkA(("saved " + number).c_str());
    }
    nvtx3::scoped_range{"late"};
    nvtx3::scoped_range{"conv2d"};
}

static void hang() {
    nvtxRangePushA("train");
    nvtxRangeStartA("prefetch");
    nvtxRangePushA("load_batch");
    std::printf("%d\n", getpid());
    std::fflush(stdout);
    for (;;) pause();
}

int main(int, char** arguments) {
    std::string scenario = arguments[1];
    if (scenario == "threads") threads_and_fork();
    if (scenario == "payloads") payloads();
    if (scenario == "unreadable") unreadable_payloads();
    if (scenario == "small") small_stack();
    if (scenario == "reused") reused_id();
    if (scenario == "cancelled") cancelled();
    if (scenario == "misuse") misuse();
    if (scenario == "steps") step_numbers();
    if (scenario == "hang") hang();
    if (scenario == "idle") {
        nvtxNameOsThreadA(syscall(SYS_gettid), "idle");
        nvtxDomainRegisterStringA(nvtxDomainCreateA("unused"), "unused");
    }
}
