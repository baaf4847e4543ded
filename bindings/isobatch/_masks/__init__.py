"""What layers know of the padded batch that a static model is running on."""
