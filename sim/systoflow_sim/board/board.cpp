// The SoC with a host's UART and an SDRAM on its pins, behind the C interface that circuit.py calls.
#include <memory>

#include "Vtop.h"
#include "sdram.h"
#include "uart.h"
#include "verilated.h"

namespace {

constexpr int RESET_CYCLES = 8;
constexpr uint64_t QUIET_CYCLES = 128;  // After this many with nothing to show, the clock may stop.
constexpr unsigned MEMORY_READY = 1 << 1, CORE_WORKING = 1 << 2, LINK_BUSY = 1 << 3;  // The LEDs.

struct Board {
    Board(const SdramLimits& limits, uint32_t bit_cycles, double host_bit_cycles)
        : sdram(limits), uart(host_bit_cycles) {
        soc.bit_cycles = bit_cycles;
        soc.rst = 1;
        for (int i = 0; i < RESET_CYCLES; i++) tick();
        soc.rst = 0;
    }

    // The model runs on its caller's thread, so its context needs no pool of its own.
    VerilatedContext* single_threaded() {
        context.threads(1);
        return &context;
    }

    void tick() {
        soc.rx = uart.transmit();
        soc.dq_i = sdram.clock({soc.clk_en, soc.cs_n, soc.ras_n, soc.cas_n, soc.we_n, soc.ba, soc.a,
                                soc.dqm, soc.dq_o, soc.dq_oe});
        soc.clk = 0;
        soc.eval();
        soc.clk = 1;
        soc.eval();
        uart.receive(soc.tx);
        now++;
        const unsigned lights = soc.leds & (MEMORY_READY | CORE_WORKING | LINK_BUSY);
        if (lights != MEMORY_READY || uart.busy() || sdram.last_access == now) last_busy = now;
    }

    bool quiet() const { return !uart.busy() && now - last_busy > QUIET_CYCLES; }

    VerilatedContext context;
    Vtop soc{single_threaded()};
    Sdram sdram;
    HostUart uart;
    uint64_t now = 0, last_busy = 0;
};

}  // namespace

SIM_EXPORT Board* board_create(const SdramLimits* limits, uint32_t bit_cycles, double host_bit_cycles) {
    return new Board(*limits, bit_cycles, host_bit_cycles);
}

SIM_EXPORT void board_destroy(Board* board) {
    Verilated::threadContextp(&board->context);
    delete board;
}

// Queues bytes for the board's receiver, and returns how many are waiting now.
SIM_EXPORT uint64_t board_send(Board* board, const uint8_t* bytes, uint64_t count) {
    board->uart.unsent.insert(board->uart.unsent.end(), bytes, bytes + count);
    return board->uart.unsent.size();
}

// Runs until the board is quiet, for at most `cycles`. Returns how many bytes it put in `sent`.
SIM_EXPORT uint64_t board_run(Board* board, uint64_t cycles, char* sent) {
    Verilated::threadContextp(&board->context);
    while (cycles-- && !board->quiet()) board->tick();
    const uint64_t count = board->uart.received.copy(sent, std::string::npos);
    board->uart.received.clear();
    return count;
}

SIM_EXPORT bool board_is_quiet(Board* board) { return board->quiet(); }
SIM_EXPORT uint64_t board_cycles(Board* board) { return board->now; }
SIM_EXPORT const char* board_breach(Board* board) { return board->sdram.breach.c_str(); }

// The SDRAM on its own, for benches.
SIM_EXPORT Sdram* sdram_create(const SdramLimits* limits) { return new Sdram(*limits); }
SIM_EXPORT void sdram_destroy(Sdram* sdram) { delete sdram; }
SIM_EXPORT uint32_t sdram_clock(Sdram* sdram, const SdramPins* pins) { return sdram->clock(*pins); }
SIM_EXPORT const char* sdram_breach(Sdram* sdram) { return sdram->breach.c_str(); }
