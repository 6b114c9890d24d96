// The one function of bcryptprimitives.dll that a Go program needs in order to
// start. Wine 8 lacks the library, so test-windows.sh builds this in its place.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size)
{
	return size <= MAXDWORD && RtlGenRandom(data, (ULONG)size);
}
