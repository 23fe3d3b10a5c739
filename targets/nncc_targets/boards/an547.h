/* Included ahead of a model's C for QEMU's mps3-an547. From this call on, time goes to the given account. */
void nncc_board_charge(int account);
