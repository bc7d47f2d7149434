# Builds $(OUT)/fuzz from the targets and the few sources that they reach. scripts/fuzz runs this from the top
# of the tree.

LIBRARIES = libuv libcurl libcjson libcrypto rdkafka yaml-0.1

# The depth of the stack depends on its address, and would steer each run another way.
SANITIZERS = -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -fno-sanitize-coverage=stack-depth
FLAGS := -std=gnu11 -O1 -gline-tables-only -fno-omit-frame-pointer -ffunction-sections -fdata-sections \
	-D_GNU_SOURCE -DPACKAGE_VERSION='"0"' -Isrc -I. $(shell pkg-config --cflags $(LIBRARIES))

SOURCES = $(wildcard tests/fuzz/*.c src/base/*.c src/wire/*.c src/config/*.c) \
	queues/kafka/ledger.c src/cli/batch/lines.c src/net/address.c src/net/http_head.c src/net/sse.c \
	src/net/websocket.c $(patsubst %,src/runtime/k8s/%.c,api isolation kubeconfig status yaml) \
	$(patsubst %,src/runtime/docker/%.c,attach build_log engine progress) \
	$(patsubst %,src/sandbox/%.c,background cases channel file_tools files outcome ping process_request \
		process_result python shell tool worker_command) \
	src/worker/live.c src/worker/notice.c
OBJECTS = $(SOURCES:%.c=$(OUT)/%.o)

$(OUT)/fuzz: $(OBJECTS)
	clang $(SANITIZERS) -Wl,--gc-sections -o $@ $^ $(shell pkg-config --libs $(LIBRARIES)) -lm

# The fuzzer is steered by the parsers' branches, and not by those of the checks.
$(OUT)/tests/%.o: SANITIZERS += -fno-sanitize=fuzzer -O0

# Without coverage tables, the linker can drop all of these that would need the network.
$(OUT)/src/runtime/docker/engine.o $(OUT)/src/runtime/k8s/api.o: SANITIZERS =

$(OUT)/%.o: %.c tests/fuzz/Makefile
	mkdir -p $(@D)
	clang $(FLAGS) $(SANITIZERS) -MMD -MP -c -o $@ $<

-include $(OBJECTS:.o=.d)
