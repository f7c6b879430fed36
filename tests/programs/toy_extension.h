#ifndef TOY_EXTENSION_H
#define TOY_EXTENSION_H

constexpr long kOffset = 1;

#endif
