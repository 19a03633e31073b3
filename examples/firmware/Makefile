# `make` trains the model, exports it, links the firmware and runs it under QEMU.
PYTHON ?= python3
BUILD ?= ../../build/firmware

CPU := -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard
LINK := --specs=rdimon.specs -nostartfiles -Wl,--gc-sections -T board.ld

.PHONY: run
run: $(BUILD)/firmware.elf
	qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting -kernel $<

$(BUILD)/firmware.elf: $(BUILD)/waves/waves.c main.c start_up.c board.ld
	arm-none-eabi-gcc $(CPU) -O2 -Wall -DWAVES_SELF_TEST -I $(BUILD)/waves $(LINK) \
		main.c start_up.c $(BUILD)/waves/*.c -lm -o $@

$(BUILD)/waves/waves.c: train.py
	$(PYTHON) train.py $(BUILD)/waves
