// The host's end of the serial line: 8 data bits, no parity, one stop bit.
#pragma once
#include <cstdint>
#include <deque>
#include <string>

class HostUart {
public:
    // A bit need not last a whole number of cycles: the host has a crystal of its own.
    explicit HostUart(double bit_cycles) : bit_cycles(bit_cycles) {}

    // The level that the host drives during the next cycle.
    bool transmit() {
        if (unsent.empty()) return true;
        const unsigned bits = 1u << STOP_BIT | unsigned{unsent.front()} << 1;
        const bool level = bits >> int(sent_for / bit_cycles) & 1;
        if (++sent_for >= (STOP_BIT + 1) * bit_cycles) {
            sent_for -= (STOP_BIT + 1) * bit_cycles;
            unsent.pop_front();
        }
        return level;
    }

    // Takes the level that the board drives during one cycle.
    void receive(bool level) {
        if (!receiving) {
            receiving = !level;
            heard_for = bit = bits = 0;
        }
        if (!receiving || ++heard_for < (bit + 0.5) * bit_cycles) return;
        bits |= level << bit;
        if (bit == STOP_BIT && level) received.push_back(char(bits >> 1));
        receiving = bit == 0 ? !level : bit < STOP_BIT;
        bit++;
    }

    bool busy() const { return receiving || !unsent.empty(); }

    std::deque<uint8_t> unsent;
    std::string received;

private:
    static constexpr int STOP_BIT = 9;
    const double bit_cycles;
    double sent_for = 0;
    int heard_for = 0, bit = 0, bits = 0;
    bool receiving = false;
};
