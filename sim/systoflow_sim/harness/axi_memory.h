// The memory behind the core's AXI4 port: one data path shared by reads and writes, a fixed
// latency, and a limit on the requests that it holds.
#pragma once

#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

// Filled in by `_pack_timing` in rtl.py.
struct Timing {
    uint32_t beat_rate;      // Beats a cycle, in 65536ths.
    uint32_t latency;        // From a read's request to its first beat.
    uint32_t write_latency;  // From a write's last beat to its response.
    uint32_t requests;
    uint32_t stall_rate;     // How often each channel holds back, in 65536ths.
    uint32_t seed;
};

// `Ports` is a Verilated model. None of its outputs may depend combinationally on an input.
template <class Ports>
class AxiMemory {
public:
    AxiMemory(uint8_t* bytes, uint64_t size, Timing timing)
        : bytes_(bytes), size_(size), timing_(timing), random_(timing.seed * 2ull + 1) {}

    // The first rule of AXI that the core broke, if any.
    const char* violation = nullptr;

    // Drives the inputs for cycle `now`, and carries out the handshakes that its edge completes.
    void step(Ports& core, uint64_t now) {
        if (credit_ < ONE) credit_ += timing_.beat_rate;
        move_data(core, now);
        respond(core, now);
        accept_requests(core, now);
    }

private:
    static constexpr uint32_t ONE = 65536;
    static constexpr uint32_t BEAT = sizeof(Ports::m_axi_rdata);
    static constexpr uint8_t OKAY = 0, DECERR = 3;

    struct Burst {
        uint64_t address;
        uint32_t beats;  // Those still to move.
        uint64_t due;
        bool mapped;
    };
    struct WrittenBeat {
        uint8_t data[BEAT];
        uint32_t strobes;
    };

    void move_data(Ports& core, uint64_t now) {
        const bool has_slot = credit_ >= ONE;
        bool read = has_slot && !read_offered_ && !reads_.empty() && reads_.front().due <= now
                    && !stalls();
        bool write = has_slot && core.m_axi_wvalid && !writes_.empty() && !stalls()
                     && !(read_offered_ && core.m_axi_rready);
        if (read && write) (wrote_last_ ? write : read) = false;
        if (read || write) {
            credit_ -= ONE;
            wrote_last_ = write;
        }
        if (read) offer_read(core);
        core.m_axi_rvalid = read_offered_;
        if (read_offered_ && core.m_axi_rready) {
            read_offered_ = false;
            reads_.front().address += BEAT;
            if (--reads_.front().beats == 0) retire(reads_);
        }
        core.m_axi_wready = write;
        if (write) take_write(core, now);
    }

    void offer_read(Ports& core) {
        const Burst& burst = reads_.front();
        if (burst.mapped) std::memcpy(&core.m_axi_rdata, bytes_ + burst.address, BEAT);
        core.m_axi_rresp = burst.mapped ? OKAY : DECERR;
        core.m_axi_rlast = burst.beats == 1;
        read_offered_ = true;
    }

    void take_write(Ports& core, uint64_t now) {
        WrittenBeat& beat = uncommitted_.emplace_back();
        std::memcpy(beat.data, &core.m_axi_wdata, BEAT);
        beat.strobes = core.m_axi_wstrb;
        Burst& burst = writes_.front();
        const bool last = ++beats_taken_ == burst.beats;
        if (last != bool(core.m_axi_wlast)) violation = "WLAST was not on a burst's last beat";
        if (last) {
            burst.due = now + timing_.write_latency;
            responses_.push_back(burst);
            writes_.pop_front();
            beats_taken_ = 0;
        }
    }

    // A write takes effect only as it is answered, the latest that AXI allows, so that a core
    // which does not wait for the answer reads stale data.
    void respond(Ports& core, uint64_t now) {
        if (!response_offered_ && !responses_.empty() && responses_.front().due <= now
            && !stalls()) {
            commit(responses_.front());
            core.m_axi_bresp = responses_.front().mapped ? OKAY : DECERR;
            response_offered_ = true;
        }
        core.m_axi_bvalid = response_offered_;
        if (response_offered_ && core.m_axi_bready) {
            response_offered_ = false;
            retire(responses_);
        }
    }

    void commit(const Burst& burst) {
        for (uint32_t n = 0; n < burst.beats; n++, uncommitted_.pop_front()) {
            const WrittenBeat& beat = uncommitted_.front();
            for (uint32_t i = 0; burst.mapped && i < BEAT; i++)
                if (beat.strobes >> i & 1) bytes_[burst.address + n * BEAT + i] = beat.data[i];
        }
    }

    // Writes go first: there are few of them, and reads that run ahead would starve them.
    void accept_requests(Ports& core, uint64_t now) {
        core.m_axi_awready = core.m_axi_awvalid && held_ < timing_.requests && !stalls();
        if (core.m_axi_awready) writes_.push_back(admit(core.m_axi_awaddr, core.m_axi_awlen, now));
        core.m_axi_arready = core.m_axi_arvalid && held_ < timing_.requests && !stalls();
        if (core.m_axi_arready) reads_.push_back(admit(core.m_axi_araddr, core.m_axi_arlen, now));
    }

    Burst admit(uint64_t address, uint32_t len, uint64_t now) {
        const uint64_t end = address + (len + 1) * BEAT;
        if (address % BEAT) violation = "a burst was not aligned to the bus";
        if (address / 4096 != (end - 1) / 4096) violation = "a burst crossed a 4 KiB boundary";
        held_++;
        return {address, len + 1, now + timing_.latency, end <= size_};
    }

    void retire(std::deque<Burst>& bursts) {
        bursts.pop_front();
        held_--;
    }

    bool stalls() {
        if (!timing_.stall_rate) return false;
        random_ = random_ * 6364136223846793005ull + 1442695040888963407ull;  // Knuth's MMIX.
        return random_ >> 48 < timing_.stall_rate;
    }

    uint8_t* const bytes_;
    const uint64_t size_;
    const Timing timing_;
    uint64_t random_;
    std::deque<Burst> reads_, writes_, responses_;
    std::deque<WrittenBeat> uncommitted_;
    uint32_t held_ = 0, credit_ = 0, beats_taken_ = 0;
    bool read_offered_ = false, response_offered_ = false, wrote_last_ = false;
};
