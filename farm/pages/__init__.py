"""The pages that `farm ui` opens: an overview, boards, rejections and candidates."""
