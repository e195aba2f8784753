// Points references past our export, straight at the wrapper of the function that they mean.
//
// An export stands for every function of its name, and tells them apart by the return address. That is not enough in
// two cases, so there the reference's slot is overwritten before its module's constructors run:
//
// - Modules mean different functions by one name. A tail call would hide which of them is calling.
// - A module takes the function's address. It may hand that to anyone, or compare it with what dlsym returned.
#pragma once

namespace cuguard::shim {

/// For use when choices() has changed. It reads the settings.
void make_shortcuts();

}  // namespace cuguard::shim
